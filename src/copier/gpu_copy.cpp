#include "copier/gpu_copy.hpp"

#include "cuda/gpu.hpp"

namespace peerlane::copier {

GpuCopy::GpuCopy(const Operand& dst, const Operand& src)
    : gpu_(dst.on_gpu() ? dst.gpu : src.gpu),
      call_(gpu_, dst, src, CopyCall::On::library_stream),
      queue_(GpuStation::of(gpu_).lend_queue()) {}

GpuCopy::~GpuCopy() {
  os::poll_until(os::never, [this] { return last_.is_reached(); });
}

Ticket GpuCopy::enqueue(Move move) {
  const cuda::OnGpu on_gpu(gpu_);
  try {
    call_.queue(queue_->stream.get(), move);
    return last_ = Ticket(gpu_, *queue_);
  } catch (...) {
    // Some of it may be queued, with no ticket to wait for.
    cuda::driver().cuStreamSynchronize(queue_->stream.get());
    throw;
  }
}

}  // namespace peerlane::copier
