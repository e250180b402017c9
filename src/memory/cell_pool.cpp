#include "memory/cell_pool.hpp"

#include <array>
#include <deque>
#include <mutex>
#include <vector>

#include "cuda/gpu.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"

namespace peerlane::memory {
namespace {

/// Whole pages of any size in use, and never freed, since unpinning would wait for the whole GPU.
constexpr std::size_t slab_bytes = 64 << 10;
struct alignas(slab_bytes) Slab : std::array<std::byte, slab_bytes> {};

}  // namespace

struct Cell::Pool {
  std::mutex mutex;
  std::deque<Slab> slabs;
  std::vector<std::byte*> free;
  std::mutex pinning;
};

Cell::Cell() : pool_(os::per_process<Pool>()) {
  const std::lock_guard lock(pool_.mutex);
  if (pool_.free.empty()) {
    Slab& slab = pool_.slabs.emplace_back();
    for (std::size_t offset = 0; offset < slab_bytes; offset += size) pool_.free.push_back(&slab[offset]);
  }
  data_ = pool_.free.back();
  pool_.free.pop_back();
}

Cell::~Cell() {
  const std::lock_guard lock(pool_.mutex);
  pool_.free.push_back(data_);
}

void Cell::pin(int gpu) const {
  constexpr unsigned portable_and_mapped = 3;
  const auto address = reinterpret_cast<cuda::Address>(data_);
  const cuda::OnGpu on_gpu(gpu);
  const std::lock_guard lock(pool_.pinning);
  if (cuda::inspect(address).is_pinned) return;
  cuda::check(
      cuda::driver().cuMemHostRegister_v2(data_ - address % slab_bytes, slab_bytes, portable_and_mapped),
      "pinning a signal");
  if (!cuda::inspect(address).is_pinned)
    throw Unsupported("this GPU cannot read registered host memory in place");
}

}  // namespace peerlane::memory
