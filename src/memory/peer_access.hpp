#pragma once

// What lets one GPU of this process use the memory of another.

#include <atomic>
#include <memory>

#include "layout/segments.hpp"
#include "os/waiting.hpp"

namespace peerlane::memory {

/// The driver's word, which is kept. If it gives none, that is logged once, and the answer is no.
bool can_access_peer(int gpu, int peer);
void forget_peer_answers();

/// Keeps `disable_peer_access` waiting.
using PeerAccessHold = std::shared_ptr<const void>;

/// Enables it if need be, creating both contexts. Throws `Unsupported` if the pair cannot or it has been
/// disabled, and otherwise `Error`.
PeerAccessHold hold_peer_access(int gpu, int peer);

/// The same, even if it has been disabled.
void enable_peer_access(int gpu, int peer);

/// Leaves what the application enabled. Throws `StillInUse`, and disables none, if any is still held at the
/// deadline.
void disable_peer_access(std::span<const std::pair<int, int>> pairs, os::Deadline deadline);

/// These two create no context.
bool is_peer_access_enabled(int gpu, int peer);
/// Throws `Unsupported` if the pair cannot, or it has been disabled.
void require_peer_access(int gpu, int peer);

/// Peer access covers only `cudaMalloc` memory. cuMem memory is opened to each GPU by itself, and stays so.
/// A pool is the application's to open: that changes all of its memory, and has been reported to make the
/// driver drop later peer copies. This remembers to which GPUs some segments are open.
class Grants {
 public:
  /// Peer access must be enabled. False if the memory is of a pool that is not open to `gpu`. Throws `Error`
  /// if the driver refuses.
  [[nodiscard]] bool open_to(int gpu, const layout::Segments& segments, int owner);

 private:
  std::atomic<std::uint64_t> opened_ = 0;
};

}  // namespace peerlane::memory
