#pragma once

// A transfer that the stream's GPU can make by itself is simply queued there. The host has no part in it.

#include "copier/copy_call.hpp"
#include "cuda/caller_stream.hpp"
#include "transfer/engine.hpp"

namespace peerlane::transfer {

bool is_direct(const Itinerary& itinerary, int gpu);

/// For two streams to hand over without the host.
struct Handover {
  std::optional<sync::Flag> awaited{};
  std::optional<sync::Flag> raised{};
};

/// Queues the legs of a run, and holds it until the stream is past them. If it stops while the stream waits
/// for the flag, the flag is raised.
void queue_directly(const SharedRun& run, const cuda::CallerStream& stream, const Handover& handover,
                    sync::Watcher& watcher, os::Duration patience);

/// The legs of a run, as they were queued. It must be kept for as long as the GPU may run them.
class QueuedLegs {
 public:
  /// Takes the leases and mappings. Throws `Revoked`.
  explicit QueuedLegs(SharedRun run) : run_(std::move(run)), works_(run_->begin()) {}

  void queue_on(const cuda::CallerStream& stream);

  /// Fails the run with whatever has gone wrong on the GPU so far.
  void inspect();

  Run& run() const { return *run_; }

  /// Holds something else for as long.
  void keep(std::shared_ptr<const void> kept) { kept_ = std::move(kept); }

 private:
  SharedRun run_;
  std::vector<sync::SharedWork> works_;
  std::vector<copier::CopyCall> calls_;
  std::shared_ptr<const void> kept_;
};

}  // namespace peerlane::transfer
