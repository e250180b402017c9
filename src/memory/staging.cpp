#include "memory/staging.hpp"

#include <array>
#include <vector>

#include "cuda/gpu.hpp"
#include "cuda/handles.hpp"
#include "os/process.hpp"
#include "os/waiting.hpp"
#include "route/thresholds.hpp"

namespace peerlane::memory {

struct PinnedStaging::Pool {
  std::mutex mutex;
  std::condition_variable returned;
  std::vector<std::byte*> free;
  std::size_t unmade = route::thresholds::pinned_total / 3 / size;
};

std::optional<PinnedStaging> PinnedStaging::borrow(Use use, int gpu, const std::function<bool()>& give_up) {
  Pool& pool = os::per_process<std::array<Pool, 3>>()[static_cast<std::size_t>(use)];
  std::unique_lock lock(pool.mutex);
  while (pool.free.empty() && pool.unmade == 0) {
    if (give_up()) return std::nullopt;
    pool.returned.wait_for(lock, std::chrono::milliseconds(10));
  }
  if (pool.free.empty()) {
    const cuda::OnGpu on_gpu(gpu);
    pool.free.push_back(cuda::allocate_pinned_forever(size));
    --pool.unmade;
  }
  PinnedStaging staging(pool, pool.free.back());
  pool.free.pop_back();
  return staging;
}

PinnedStaging::PinnedStaging(PinnedStaging&& other) noexcept
    : pool_(other.pool_), memory_(std::exchange(other.memory_, nullptr)) {}

PinnedStaging::~PinnedStaging() {
  if (memory_ == nullptr) return;
  const std::lock_guard lock(pool_->mutex);
  pool_->free.push_back(memory_);
  pool_->returned.notify_one();
}

std::span<std::byte> PinnedStaging::bytes() const { return {memory_, size}; }

}  // namespace peerlane::memory
