#include "copier/shuttle.hpp"

#include "route/thresholds.hpp"

namespace peerlane::copier {

bool Shuttle::suits(cuda::Address run, std::uint64_t bytes) {
  return bytes > 0 && bytes <= route::thresholds::shuttle_copy && run % sizeof(kernel::Bytes16) == 0;
}

std::optional<Shuttle> Shuttle::prepare(int gpu) {
  GpuStation::Shuttles& kernels = GpuStation::of(gpu).shuttles();
  sync::LentIndex tally = kernels.tallies.lend();
  if (!tally) return std::nullopt;
  return Shuttle(kernels, std::move(tally));
}

cuda::Result Shuttle::queue(cuda::StreamHandle stream, Bound bound, kernel::ShuttleJob job) const {
  static constexpr cuda::LaunchAttribute overlap;
  job.tally = *tally_;
  const auto blocks = static_cast<unsigned>((job.bytes - 1) / kernel::shuttle_block_bytes + 1);
  const cuda::LaunchConfiguration launch{
      .grid = {blocks, 1, 1},
      .block = {kernel::shuttle_threads, 1, 1},
      .stream = stream,
      .attributes = &overlap,
      .attribute_count = bound == Bound::out && kernels_->may_overlap ? 1U : 0U};
  void* parameter = &job;
  return cuda::driver().cuLaunchKernelEx(&launch, bound == Bound::out ? kernels_->out : kernels_->in,
                                         &parameter, nullptr);
}

}  // namespace peerlane::copier
