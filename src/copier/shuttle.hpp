#pragma once

#include "copier/gpu_queue.hpp"

namespace peerlane::copier {

/// One launch of a shuttle kernel. It must be kept until that has ended.
class Shuttle {
 public:
  enum class Bound { out, in };

  static bool suits(cuda::Address run, std::uint64_t bytes);

  /// Nothing if too many are under way.
  static std::optional<Shuttle> prepare(int gpu);

  /// The job needs no tally. The GPU must be current.
  cuda::Result queue(cuda::StreamHandle stream, Bound bound, kernel::ShuttleJob job) const;

 private:
  Shuttle(const GpuStation::Shuttles& kernels, sync::LentIndex tally)
      : kernels_(&kernels), tally_(std::move(tally)) {}

  const GpuStation::Shuttles* kernels_;
  sync::LentIndex tally_;
};

}  // namespace peerlane::copier
