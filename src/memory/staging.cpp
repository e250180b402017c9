#include "memory/staging.hpp"

#include <map>
#include <set>
#include <vector>

#include "cuda/gpu.hpp"
#include "cuda/handles.hpp"
#include "memory/block.hpp"
#include "os/process.hpp"
#include "os/waiting.hpp"
#include "peerlane/error.hpp"

namespace peerlane::memory {

using route::Residence;

struct Staging::Pool {
  static Pool& of(const Wish& wish) {
    struct Pools {
      std::mutex mutex;
      std::map<std::tuple<Residence, int, Use>, Pool> by_kind;
    };
    auto& pools = os::per_process<Pools>();
    const std::lock_guard lock(pools.mutex);
    const int gpu = wish.residence == Residence::gpu ? wish.gpu : 0;
    return pools.by_kind.try_emplace({wish.residence, gpu, wish.use}, wish.residence).first->second;
  }

  explicit Pool(Residence residence)
      : capacity((residence == Residence::pinned ? route::thresholds::pinned_total / 3
                                                 : route::thresholds::nic_staging_total / 2) /
                 size) {}

  bool can_lend_to(const void* peer) const {
    const bool has_one = peer != nullptr && borrowers.contains(peer);
    return borrowers.size() < (has_one ? capacity - capacity / 3 : capacity);
  }

  /// False if there is no memory for another, and a lent one is worth waiting for.
  bool grow(const Wish& wish) {
    try {
      free.push_back(make(wish));
      return true;
    } catch (const Error&) {
      if (borrowers.empty()) throw;
      return false;
    }
  }

  std::byte* make(const Wish& wish) {
    if (wish.residence == Residence::pinned) {
      const cuda::OnGpu on_gpu(wish.gpu);
      return cuda::allocate_pinned_forever(size);
    }
    const Device device = wish.residence == Residence::gpu ? Device::cuda(wish.gpu) : Device::cpu();
    return reinterpret_cast<std::byte*>(
        blocks.emplace_back(allocate(size, device, Fill::none)->block)->address());
  }

  const std::size_t capacity;
  std::mutex mutex;
  std::condition_variable returned;
  std::vector<std::byte*> free;
  std::multiset<const void*> borrowers;
  std::vector<std::shared_ptr<Block>> blocks;
};

std::optional<Staging> Staging::borrow(const Wish& wish, const std::function<bool()>& give_up) {
  Pool& pool = Pool::of(wish);
  std::unique_lock lock(pool.mutex);
  bool may_grow = true;
  while (!pool.can_lend_to(wish.peer) || pool.free.empty()) {
    if (may_grow && pool.can_lend_to(wish.peer)) {
      may_grow = pool.grow(wish);
    } else if (give_up()) {
      return std::nullopt;
    } else {
      pool.returned.wait_for(lock, std::chrono::milliseconds(10));
    }
  }
  pool.borrowers.insert(wish.peer);
  Staging staging(pool, pool.free.back(), wish.peer);
  pool.free.pop_back();
  return staging;
}

Staging::Staging(Staging&& other) noexcept
    : pool_(other.pool_), memory_(std::exchange(other.memory_, nullptr)), peer_(other.peer_) {}

Staging::~Staging() {
  if (memory_ == nullptr) return;
  const std::lock_guard lock(pool_->mutex);
  pool_->free.push_back(memory_);
  pool_->borrowers.erase(pool_->borrowers.find(peer_));
  pool_->returned.notify_all();
}

}  // namespace peerlane::memory
