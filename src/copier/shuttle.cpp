#include "copier/shuttle.hpp"

#include "route/thresholds.hpp"

namespace peerlane::copier {

std::optional<Shuttle> Shuttle::prepare(int gpu, cuda::Address dst, cuda::Address src, std::uint64_t bytes) {
  if (bytes == 0 || bytes > route::thresholds::shuttle_copy || (dst | src) % sizeof(kernel::Bytes16) != 0)
    return std::nullopt;
  GpuStation& station = GpuStation::of(gpu);
  GpuStation::Tally tally = station.lend_tally();
  if (!tally) return std::nullopt;
  const kernel::ShuttleJob job{dst, src, bytes, tally.get_deleter().index, {}, 0};
  return Shuttle(station, std::move(tally), job);
}

void Shuttle::queue(cuda::StreamHandle stream, std::uint64_t value, cuda::Address word,
                    cuda::Address second_word) {
  job_.raised[0] = word;
  job_.raised[1] = second_word;
  job_.value = value;
  const auto blocks = static_cast<unsigned>((job_.bytes - 1) / kernel::shuttle_block_bytes + 1);
  void* parameter = &job_;
  cuda::check(cuda::driver().cuLaunchKernel(kernel_, blocks, 1, 1, kernel::shuttle_threads, 1, 1, 0, stream,
                                            &parameter, nullptr),
              "launching the copy kernel");
}

}  // namespace peerlane::copier
