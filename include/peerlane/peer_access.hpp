#pragma once

// Whether one GPU of this process reaches the memory of another, and how fast. Each GPU is the N of "cuda:N".
// Any thread may call these. A negative number throws `std::invalid_argument`, and the number of no GPU
// throws `Unsupported` unless something else is said.

#include <cstdint>
#include <string>
#include <string_view>

#include "peerlane/export.hpp"
#include "peerlane/hardware.hpp"
#include "peerlane/options.hpp"

namespace peerlane {

/// What the driver says of `gpu` using the memory of `peer`. The answer is kept. True if they are the same
/// GPU; false without CUDA; false, with one warning, if the driver fails or has no such GPU. Creates no CUDA
/// context.
PEERLANE_API bool can_access_peer(int gpu, int peer);

/// Forgets those answers, the verdicts of trials, and the topology by which copies are routed.
PEERLANE_API void clear_cache();

/// Lets kernels on `gpu` use the `cudaMalloc` memory of `peer`, in that direction only. Repeating it does
/// nothing. Throws `Unsupported` if the pair cannot. A copy does this by itself where it needs to.
PEERLANE_API void enable_peer_access(int gpu, int peer);
/// The same for every pair that can, in both directions. Gives how many directions that is.
PEERLANE_API int enable_peer_access();

/// Undoes what peerlane enabled, and keeps copies from using that direction until `enable_peer_access`. What
/// the application enabled itself stays as it is. Waits for the transfers that use it, and throws
/// `StillInUse`, having changed nothing, after `timeout` (default: 10 s). Plans that use it then throw
/// `Revoked`.
PEERLANE_API void disable_peer_access(int gpu, int peer, TimeLimit timeout = {});
/// The same for every pair.
PEERLANE_API void disable_peer_access(TimeLimit timeout = {});

/// Whether it is enabled now, by peerlane or by the application. True if they are the same GPU; false if
/// there is no such GPU. Creates no CUDA context.
PEERLANE_API bool peer_access_enabled(int gpu, int peer);
/// True if some pair can, and every such pair is enabled in both directions.
PEERLANE_API bool peer_access_enabled();

/// What came of sending a pattern between two GPUs.
struct PeerTrial {
  enum class Outcome : std::uint8_t {
    passed,
    unsupported,  ///< The driver does not claim peer access, or it has been disabled.
    corrupted,
    stalled,
    failed,  ///< It could not be tried: the driver gave an error, or a GPU is too busy.
  };

  Outcome outcome = Outcome::passed;
  /// What was seen, and any cure.
  std::string detail;
};

/// The enumerator's own name.
PEERLANE_API std::string_view to_string(PeerTrial::Outcome outcome);

/// Has `gpu` read and write the memory of `peer`, by its copy engine and by a kernel, and checks the bytes by
/// another path. It tries anew at each call, and later copies go by the verdict. `timeout` is for each copy
/// (default: `Routing::trial_timeout`).
PEERLANE_API PeerTrial try_peer_access(int gpu, int peer, TimeLimit timeout = {});

struct MeasureOptions {
  /// Of each copy, in bytes.
  std::uint64_t size = std::uint64_t{64} << 20;
  /// The median counts. One more copy goes first, untimed.
  int repeats = 5;
  /// Copies as much the other way at the same time.
  bool both_ways = false;
  Routing routing{};
};

/// Times real copies from `src` to `dst`, by the route that a context with that routing would take, and
/// checks their bytes. The result is kept for the process: it is in each later `Topology::discover`, and
/// takes the place of the estimate when copies are routed.
PEERLANE_API Measurement measure_bandwidth(int src, int dst, const MeasureOptions& options = {});

}  // namespace peerlane
