#pragma once

#include "copier/gpu_queue.hpp"
#include "copier/shuttle_body.hpp"

namespace peerlane::copier {

/// One launch of the shuttle kernel. It must be kept until that has ended.
class Shuttle {
 public:
  /// Nothing if the copy does not suit it, or too many are under way.
  static std::optional<Shuttle> prepare(int gpu, cuda::Address dst, cuda::Address src, std::uint64_t bytes);

  /// The words are in pinned memory. The GPU must be current.
  void queue(cuda::StreamHandle stream, std::uint64_t value, cuda::Address word,
             cuda::Address second_word = 0);

 private:
  Shuttle(const GpuStation& station, GpuStation::Tally tally, const kernel::ShuttleJob& job)
      : kernel_(station.shuttle_kernel()), tally_(std::move(tally)), job_(job) {}

  cuda::FunctionHandle kernel_;
  GpuStation::Tally tally_;
  kernel::ShuttleJob job_;
};

}  // namespace peerlane::copier
