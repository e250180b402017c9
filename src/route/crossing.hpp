#pragma once

// Chooses how bytes cross from one GPU to another.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "peerlane/gpu_route.hpp"
#include "peerlane/routing.hpp"
#include "peerlane/topology.hpp"
#include "route/route.hpp"

namespace peerlane::route {

/// Out through one NIC and in through another.
struct Detour {
  NearestNic out;
  NearestNic in;
  Bandwidth bandwidth;
};

/// What is known of some GPUs, which it numbers as it likes.
class GpuMap {
 public:
  GpuMap() = default;
  GpuMap(const GpuMap&) = delete;
  GpuMap& operator=(const GpuMap&) = delete;
  virtual ~GpuMap() = default;

  virtual int count() const = 0;
  virtual std::string name(int gpu) const = 0;
  virtual Link link(int from, int to) const = 0;

  /// Why that GPU may not relay, if it may not.
  virtual std::optional<std::string> against_relay(int gpu) const = 0;

  /// What keeps `mover` from the memory of `owner`, besides what their link says. It may be slow to answer,
  /// and is asked only about a route that is about to be chosen.
  virtual Obstacle against_access(int mover, int owner) = 0;

  /// What keeps a relay from holding bytes. It is asked last.
  virtual Obstacle against_buffer(int /*relay*/) { return {}; }

  /// Says in `reasons` why there is none, if there is none.
  virtual std::optional<Detour> detour(int src, int dst, std::vector<std::string>& reasons) const = 0;
  /// What keeps those NICs from carrying bytes. It is asked last.
  virtual std::string against_detour(int /*src*/, int /*dst*/, const Detour&) { return ""; }
};

struct Wish {
  int src = 0;
  int dst = 0;
  std::uint64_t nbytes = 0;
  /// Whether the destination's GPU should move the bytes, where the options leave that open.
  bool prefers_pull = false;
  /// Whether to find out if the other GPU could make a direct copy too.
  bool wants_either = false;
  /// Keeps the direct route even where it has been measured to be slower than staging.
  bool is_measuring = false;
};

struct Crossing {
  /// Its engine is not chosen, and nothing in it depends on the size but through `size_class`.
  GpuRoute route;
  /// The GPUs that read the source and write the destination. For a direct copy they are the same.
  int reader = 0;
  int writer = 0;
  std::optional<int> relay{};
  /// The same direct copy by the other GPU, if that was asked for and can be.
  std::shared_ptr<Crossing> reversed{};
  /// A better route should have worked.
  bool fallback = false;
  /// The NICs by which it leaves and comes in again, if it does.
  std::optional<std::pair<std::string, std::string>> nics{};

  int mover_at(bool destination) const { return destination ? writer : reader; }
};

/// Every option of `routing` but `relays` must be set.
Crossing choose_crossing(GpuMap& gpus, const Wish& wish, const Routing& routing);

/// The NICs nearest to two GPUs, if they could carry a copy between them. If not, `reasons` says why.
std::optional<Detour> detour_in(const Topology& topology, const std::string& src, const std::string& dst,
                                std::vector<std::string>& reasons);

/// Sizes of one class take the same route.
int size_class(std::uint64_t nbytes, const Routing& routing);

/// Whether the options and the links let one of the two reach the other.
bool may_be_peers(const GpuMap& gpus, int from, int to, const Routing& routing);

/// What the options have against a near GPU reading, or else writing, memory on another machine of its NVLink
/// domain. Empty if nothing.
std::string against_fabric_access(bool reads, std::uint64_t nbytes, const Routing& routing);

/// The slower of two. Unknown if either is.
std::optional<Bandwidth> narrower(const std::optional<Bandwidth>& a, const std::optional<Bandwidth>& b);

/// Such as "26 GB/s (estimated)".
std::string to_string(const std::optional<Bandwidth>& bandwidth);

/// Gives each unset option its default, and throws `std::invalid_argument` for a bad one.
Routing completed(Routing routing);

}  // namespace peerlane::route
