#include "copier/relay_buffers.hpp"

#include <array>

#include "cuda/gpu.hpp"
#include "memory/gpu_block.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"
#include "route/thresholds.hpp"

namespace peerlane::copier {
namespace {

/// An allocation that fails is slow, so a full GPU is left alone for this long.
constexpr std::chrono::seconds rest{1};

}  // namespace

RelayBuffers& RelayBuffers::of(int gpu) {
  struct All {
    All() {
      for (int i = 0; i < cuda::max_gpus; ++i) by_gpu[i].gpu_ = i;
    }
    std::array<RelayBuffers, cuda::max_gpus> by_gpu;
  };
  return os::per_process<All>().by_gpu.at(gpu);
}

void RelayBuffers::reserve() {
  const std::lock_guard lock(growth_);
  if (bytes_ == 0) grow();
  if (bytes_ == 0) throw Error(refusal_);
}

std::shared_ptr<memory::Block> RelayBuffers::borrow(const std::function<bool()>& stop) {
  std::shared_ptr<memory::Block> block;
  os::poll_until(os::never, [&] {
    if (!block) block = take_idle();
    if (block) return true;
    if (const std::unique_lock lock(growth_, std::try_to_lock); lock) grow();
    return stop();
  });
  if (!block) return nullptr;
  return {block.get(), [this, block](memory::Block*) { put_idle(block); }};
}

std::shared_ptr<memory::Block> RelayBuffers::take_idle() {
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return nullptr;
  std::shared_ptr<memory::Block> block = std::move(idle_.back());
  idle_.pop_back();
  return block;
}

void RelayBuffers::put_idle(std::shared_ptr<memory::Block> block) {
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(block));
}

void RelayBuffers::grow() {
  if (bytes_ >= route::thresholds::third_gpu_total || os::Clock::now() < next_attempt_) return;
  try {
    put_idle(memory::allocate_scratch(route::thresholds::third_gpu_buffer, gpu_));
    bytes_ += route::thresholds::third_gpu_buffer;
  } catch (const Error& error) {
    refusal_ = error.what();
    next_attempt_ = os::Clock::now() + rest;
  }
}

}  // namespace peerlane::copier
