#include "copier/gpu_queue.hpp"

#include <bit>

#include "cuda/gpu.hpp"
#include "cuda/image.hpp"
#include "memory/gpu_block.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"

namespace peerlane::copier {
namespace {

using cuda::check;
using cuda::driver;

constexpr std::chrono::milliseconds fault_check_interval{5};

}  // namespace

Ticket::Ticket(int gpu, GpuQueue& queue)
    : gpu_(gpu), queue_(&queue), next_fault_check_(os::Clock::now() + fault_check_interval) {
  const std::lock_guard lock(queue.mutex);
  number_ = ++queue.issued;
  check(queue.completed->raise_on(queue.stream.get(), number_), "queueing a GPU copy");
}

bool Ticket::is_reached() {
  if (queue_ == nullptr || failure_ || queue_->completed->reached(number_)) return true;
  // After a fault the counter stays where it is, and only the driver knows.
  if (os::Clock::now() < next_fault_check_) return false;
  next_fault_check_ = os::Clock::now() + fault_check_interval;
  try {
    const cuda::OnGpu on_gpu(gpu_);
    const cuda::Result state = driver().cuStreamQuery(queue_->stream.get());
    if (state != cuda::not_ready) check(state, "a GPU copy");
    return false;
  } catch (const Error&) {
    failure_ = os::Failure::current();
    return true;
  }
}

void Ticket::wait() {
  os::poll_until(os::never, [this] { return is_reached(); });
  if (failure_) failure_->raise();
}

GpuStation& GpuStation::of(int gpu) {
  struct Slot {
    std::mutex mutex;
    std::optional<GpuStation> station;
  };
  Slot& slot = os::per_process<std::array<Slot, cuda::max_gpus>>().at(gpu);
  const std::lock_guard lock(slot.mutex);
  return slot.station ? *slot.station : slot.station.emplace(gpu);
}

GpuStation::GpuStation(int gpu) : gpu_(gpu) {
  const cuda::OnGpu on_gpu(gpu);
  cuda::ModuleHandle module = nullptr;
  check(driver().cuModuleLoadData(&module, cuda::kernel_image()), "loading peerlane's kernels");
  const auto load = [&](std::size_t words, const char* name) {
    cuda::FunctionHandle function = nullptr;
    int threads = 0;
    check(driver().cuModuleGetFunction(&function, module, name), "loading a kernel");
    // Asking for an attribute completes a lazy load.
    check(driver().cuFuncGetAttribute(&threads, 0, function), "loading a kernel");
    kernels_.push_back({words, function});
  };
#define PEERLANE_LOAD(words) load(words, "peerlane_copy_" #words);
  PEERLANE_KERNEL_SIZES(PEERLANE_LOAD)
#undef PEERLANE_LOAD

  std::byte* counters = cuda::allocate_pinned_forever(queue_count * sizeof(sync::Counter));
  for (GpuQueue& queue : queues_) {
    queue.stream = cuda::make_stream();
    queue.completed = new (counters) sync::Counter;
    counters += sizeof(sync::Counter);
  }
}

GpuStation::Lent GpuStation::lend_queue() {
  const std::lock_guard lock(mutex_);
  GpuQueue& queue = *std::ranges::min_element(queues_, {}, [](const GpuQueue& q) { return q.users.load(); });
  ++queue.users;
  return Lent(&queue);
}

std::shared_ptr<memory::Block> GpuStation::lend_scratch(std::uint64_t bytes) {
  constexpr std::uint64_t smallest = 256 << 10;
  constexpr std::uint64_t kept_of_each_size = 16 << 20;
  const std::uint64_t size = std::bit_ceil(std::max(bytes, smallest));
  auto& spares = spare_scratch_[std::countr_zero(size)];
  std::shared_ptr<memory::Block> block;
  if (const std::lock_guard lock(mutex_); !spares.empty()) {
    block = std::move(spares.back());
    spares.pop_back();
  }
  if (!block) block = memory::allocate_scratch(size, gpu_);
  return {block.get(), [this, &spares, block, size](memory::Block*) {
            const std::lock_guard lock(mutex_);
            if (spares.size() * size < kept_of_each_size) spares.push_back(block);
          }};
}

}  // namespace peerlane::copier
