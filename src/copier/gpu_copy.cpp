#include "copier/gpu_copy.hpp"

#include <bit>

#include "cuda/gpu.hpp"
#include "route/thresholds.hpp"

namespace peerlane::copier {
namespace {

using cuda::check;
using cuda::driver;

#define PEERLANE_LIST(words) words,
constexpr unsigned most_inline_words = std::max({PEERLANE_KERNEL_SIZES(PEERLANE_LIST)});
#undef PEERLANE_LIST

struct Geometry {
  unsigned threads;
  std::uint64_t most_blocks;
};

/// Small blocks with one tile for each warp balance best.
constexpr Geometry within_gpu{128, 1U << 30};
/// A few large blocks fill a link, and leave the other SMs to the application.
constexpr Geometry across_link{kernel::max_block_threads, route::thresholds::link_blocks};

}  // namespace

GpuCopy::GpuCopy(const Operand& dst, const Operand& src)
    : dst_{dst},
      src_{src},
      gpu_(dst.on_gpu() ? dst.gpu : src.gpu),
      station_(GpuStation::of(gpu_)),
      queue_(station_.lend_queue()) {}

GpuCopy::~GpuCopy() {
  os::poll_until(os::never, [this] { return last_.is_reached(); });
}

Ticket GpuCopy::enqueue(Move move) {
  const cuda::OnGpu on_gpu(gpu_);
  try {
    suits_copy_engine() ? use_copy_engine(move) : launch(move);
    return last_ = Ticket(gpu_, *queue_);
  } catch (...) {
    // Some of it may be queued, with no ticket to wait for.
    driver().cuStreamSynchronize(queue_->stream.get());
    throw;
  }
}

bool GpuCopy::suits_copy_engine() const {
  const layout::Sequence& dst = dst_.operand.sequence;
  const layout::Sequence& src = src_.operand.sequence;
  if (dst.runs() == 1 && src.runs() == 1) return true;
  // Within a GPU, the gap between two copies costs more than tens of megabytes.
  return crosses_link() && std::min(dst.mean_run(), src.mean_run()) >= route::thresholds::copy_engine_run;
}

void GpuCopy::use_copy_engine(Move move) {
  layout::Cursor to(dst_.operand.sequence, move.dst_from);
  layout::Cursor from(src_.operand.sequence, move.src_from);
  for (std::uint64_t left = move.bytes; left > 0;) {
    const layout::Stretch stretch = layout::next_stretch(to, from, left);
    check(driver().cuMemcpyAsync(stretch.dst, stretch.src, stretch.bytes, queue_->stream.get()),
          "queueing a GPU copy");
    left -= stretch.bytes;
  }
}

void GpuCopy::prepare_programs() {
  dst_.program = compile(dst_.operand.sequence);
  src_.program = compile(src_.operand.sequence);
  while (dst_.inline_words() + src_.inline_words() > most_inline_words) {
    upload(dst_.inline_words() > src_.inline_words() ? dst_ : src_);
  }
}

void GpuCopy::upload(Side& side) {
  const std::size_t bytes = std::span(side.program).size_bytes();
  side.uploaded = station_.lend_scratch(bytes);
  check(driver().cuMemcpyHtoDAsync_v2(side.uploaded->address(), side.program.data(), bytes,
                                      queue_->stream.get()),
        "uploading an index list");
}

void GpuCopy::launch(Move move) {
  if (dst_.program.empty()) prepare_programs();

  // The smaller kernels read just the beginning of this.
  thread_local const auto argument = std::make_unique<kernel::Launch<most_inline_words>>();
  std::size_t words = 0;
  const auto place = [&](const Side& side, std::uint64_t from) -> kernel::Side {
    std::copy_n(side.program.begin(), side.inline_words(), argument->words + words);
    const std::size_t at = std::exchange(words, words + side.inline_words());
    return {side.uploaded ? side.uploaded->address() : 0, at, from};
  };
  const Geometry& geometry = crosses_link() ? across_link : within_gpu;
  const std::uint64_t run = std::min(dst_.operand.sequence.mean_run(), src_.operand.sequence.mean_run());
  const auto piece_shift = std::min<std::uint64_t>(std::bit_width(run) - 1, kernel::max_piece_shift);
  argument->job = {place(dst_, move.dst_from), place(src_, move.src_from), move.bytes, piece_shift};

  const std::uint64_t block_bytes = std::uint64_t{geometry.threads} << piece_shift;
  const auto blocks =
      static_cast<unsigned>(std::min((move.bytes + block_bytes - 1) / block_bytes, geometry.most_blocks));

  const auto kernel = std::ranges::lower_bound(station_.kernels(), words, {}, &GpuStation::Kernel::words);
  void* parameter = argument.get();
  check(driver().cuLaunchKernel(kernel->function, blocks, 1, 1, geometry.threads, 1, 1, 0,
                                queue_->stream.get(), &parameter, nullptr),
        "launching the copy kernel");
}

}  // namespace peerlane::copier
