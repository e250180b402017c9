#include "probe/pattern_buffer.hpp"

#include <fmt/core.h>

#include <cstring>

#include "copier/copy_call.hpp"
#include "cuda/gpu.hpp"
#include "memory/pinned_pool.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"

namespace peerlane::probe {
namespace {

using route::Residence;
constexpr std::size_t word = sizeof(std::uint64_t);

std::uint64_t word_at(std::uint64_t offset, std::uint64_t seed) {
  const std::uint64_t bits = (offset + 1) * 0x9e3779b97f4a7c15 + seed * 0xbf58476d1ce4e5b9;
  return bits ^ (bits >> 29);
}

/// The copier gives one run to the copy engine, and short runs to the kernel.
layout::Sequence sequence_for(layout::Address address, PatternBuffer::Engine engine) {
  const std::uint64_t first = engine == PatternBuffer::Engine::kernel ? TrialTarget::size / 2 : 0;
  layout::Sequence sequence;
  sequence.append(address + first, TrialTarget::size - first);
  if (first != 0) sequence.append(address, first);
  return sequence;
}

void abandon(std::shared_ptr<const void> stuck) {
  struct Abandoned {
    std::mutex mutex;
    std::vector<std::shared_ptr<const void>> all;
  };
  auto& abandoned = os::per_process<Abandoned>();
  const std::lock_guard lock(abandoned.mutex);
  abandoned.all.push_back(std::move(stuck));
}

}  // namespace

void write_pattern(std::span<std::byte> bytes, std::uint64_t seed) {
  for (std::size_t offset = 0; offset < bytes.size(); offset += word) {
    const std::uint64_t value = word_at(offset, seed);
    std::memcpy(bytes.data() + offset, &value, std::min(word, bytes.size() - offset));
  }
}

std::uint64_t count_wrong(std::span<const std::byte> bytes, std::uint64_t seed) {
  std::uint64_t wrong = 0;
  for (std::size_t offset = 0; offset < bytes.size(); offset += word) {
    const std::uint64_t wanted = word_at(offset, seed);
    std::uint64_t found = wanted;
    std::memcpy(&found, bytes.data() + offset, std::min(word, bytes.size() - offset));
    for (std::uint64_t difference = found ^ wanted; difference != 0; difference >>= 8)
      wrong += (difference & 0xff) != 0 ? 1 : 0;
  }
  return wrong;
}

/// All that a queued copy may touch.
struct PatternBuffer::Rig {
  std::shared_ptr<memory::Block> block;
  std::shared_ptr<memory::Block> far;
  std::shared_ptr<std::byte> host;
  std::shared_ptr<sync::Counter> ended;
  std::uint64_t queued = 0;
  cuda::Stream stream;
};

PatternBuffer::PatternBuffer(int gpu, os::Duration patience, std::shared_ptr<memory::Block> block)
    : gpu_(gpu), patience_(patience), rig_(std::make_shared<Rig>()) {
  copier::GpuStation& station = copier::GpuStation::of(gpu);
  const cuda::OnGpu on_gpu(gpu);
  rig_->block = block ? std::move(block) : station.lend_scratch(size);
  rig_->host = memory::lend_pinned(size, gpu);
  rig_->ended = memory::make_pinned<sync::Counter>(gpu);
  rig_->stream = cuda::make_stream();
}

PatternBuffer::~PatternBuffer() {
  if (!rig_->ended->reached(rig_->queued)) abandon(std::move(rig_));
}

const std::shared_ptr<memory::Block>& PatternBuffer::block() const { return rig_->block; }

void PatternBuffer::fill(std::uint64_t seed, Engine engine) {
  write_pattern({rig_->host.get(), size}, seed);
  copy_nearby(on_gpu(*block(), engine), on_host(engine));
}

std::uint64_t PatternBuffer::count_wrong(std::uint64_t seed) {
  copy_nearby(on_host(Engine::copy_engine), on_gpu(*block(), Engine::copy_engine));
  return probe::count_wrong({rig_->host.get(), size}, seed);
}

bool PatternBuffer::pull(const std::shared_ptr<memory::Block>& far, Engine engine) {
  rig_->far = far;
  return copy(on_gpu(*block(), engine), on_gpu(*far, engine));
}

bool PatternBuffer::push(const std::shared_ptr<memory::Block>& far, Engine engine) {
  rig_->far = far;
  return copy(on_gpu(*far, engine), on_gpu(*block(), engine));
}

std::function<bool()> PatternBuffer::watch_copies() const {
  return [ended = rig_->ended, queued = rig_->queued] { return ended->reached(queued); };
}

copier::Operand PatternBuffer::on_gpu(const memory::Block& block, Engine engine) const {
  return {.sequence = sequence_for(block.address(), engine),
          .residence = Residence::gpu,
          .gpu = gpu_,
          .is_peer_memory = &block != rig_->block.get()};
}

copier::Operand PatternBuffer::on_host(Engine engine) const {
  return {sequence_for(reinterpret_cast<layout::Address>(rig_->host.get()), engine), Residence::pinned};
}

bool PatternBuffer::copy(const copier::Operand& dst, const copier::Operand& src) {
  {
    const cuda::OnGpu on_gpu(gpu_);
    ++rig_->queued;
    // So few runs travel in the launch itself, and the call may go at once.
    copier::CopyCall(gpu_, dst, src, copier::CopyCall::On::library_stream)
        .queue(rig_->stream.get(), copier::Move{0, 0, size});
    cuda::check(rig_->ended->raise_on(rig_->stream.get(), rig_->queued), "queueing a GPU copy");
  }
  copier::FaultCheck fault(gpu_);
  const bool has_ended = os::poll_until(os::Clock::now() + patience_, [&] {
    return rig_->ended->reached(rig_->queued) || fault.has_faulted();
  });
  if (fault.failure()) fault.failure()->raise();
  return has_ended;
}

void PatternBuffer::copy_nearby(const copier::Operand& dst, const copier::Operand& src) {
  if (copy(dst, src)) return;
  throw Timeout(fmt::format("cuda:{} is too busy to make a copy of its own within {:g} s", gpu_,
                            Seconds(patience_).count()));
}

}  // namespace peerlane::probe
