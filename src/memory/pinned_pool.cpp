#include "memory/pinned_pool.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <mutex>
#include <vector>

#include "cuda/gpu.hpp"
#include "cuda/handles.hpp"
#include "os/process.hpp"

namespace peerlane::memory {
namespace {

constexpr std::size_t smallest = 64;
constexpr std::size_t slab = 256 << 10;

struct SizeClass {
  std::mutex mutex;
  std::vector<std::byte*> free;
};

}  // namespace

std::shared_ptr<std::byte> lend_pinned(std::size_t bytes, int gpu) {
  const std::size_t size = std::bit_ceil(std::max(bytes, smallest));
  SizeClass& pool = os::per_process<std::array<SizeClass, 64>>()[std::countr_zero(size)];
  std::unique_lock lock(pool.mutex);
  if (pool.free.empty()) {
    lock.unlock();
    const cuda::OnGpu on_gpu(gpu);
    std::byte* fresh = cuda::allocate_pinned_forever(std::max(size, slab));
    lock.lock();
    for (std::size_t offset = 0; offset < slab; offset += size) pool.free.push_back(fresh + offset);
  }
  std::byte* memory = pool.free.back();
  pool.free.pop_back();
  lock.unlock();
  return {memory, [&pool](std::byte* returned) {
            const std::lock_guard returning(pool.mutex);
            pool.free.push_back(returned);
          }};
}

}  // namespace peerlane::memory
