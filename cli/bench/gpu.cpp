#include "bench/gpu.hpp"

#include <array>

#include "cuda/gpu.hpp"

namespace peerlane::cli {
namespace {

using cuda::check;
using cuda::driver;
using cuda::OnGpu;

cuda::Address address_of(const void* pointer) { return reinterpret_cast<cuda::Address>(pointer); }

}  // namespace

Gpu::Gpu(int index) : index_(index) { cuda::require_gpu(index); }

std::string Gpu::name() const {
  int device = 0;
  check(driver().cuDeviceGet(&device, index_), "finding the GPU");
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device), "reading the GPU's name");
  return name.data();
}

std::uint64_t Gpu::free_bytes() const {
  const OnGpu current(index_);
  std::size_t free = 0;
  std::size_t total = 0;
  check(driver().cuMemGetInfo_v2(&free, &total), "reading the GPU's free memory");
  return free;
}

std::shared_ptr<void> Gpu::allocate(std::size_t bytes) const {
  const OnGpu current(index_);
  cuda::Address address = 0;
  check(driver().cuMemAlloc_v2(&address, bytes), "allocating GPU memory");
  return {reinterpret_cast<void*>(address), [gpu = index_](void* data) {
            const OnGpu current(gpu);
            driver().cuMemFree_v2(address_of(data));
          }};
}

std::shared_ptr<void> Gpu::allocate_async(std::size_t bytes) const {
  const OnGpu current(index_);
  cuda::Address address = 0;
  check(driver().cuMemAllocAsync(&address, bytes, nullptr), "allocating from the GPU's pool");
  std::shared_ptr<void> owner(reinterpret_cast<void*>(address), [gpu = index_](void* data) {
    cuda::release_on(gpu, [&] { driver().cuMemFreeAsync(address_of(data), nullptr); });
  });
  check(driver().cuStreamSynchronize(nullptr), "waiting for cuMemAllocAsync");
  return owner;
}

std::shared_ptr<void> Gpu::allocate_pinned(std::size_t bytes) const {
  constexpr unsigned portable_and_mapped = 0x1 | 0x2;
  const OnGpu current(index_);
  void* pinned = nullptr;
  check(driver().cuMemHostAlloc(&pinned, bytes, portable_and_mapped), "allocating pinned memory");
  return {pinned, [gpu = index_](void* data) {
            const OnGpu current(gpu);
            driver().cuMemFreeHost(data);
          }};
}

void Gpu::copy(void* to, const void* from, std::size_t bytes) const {
  const OnGpu current(index_);
  check(driver().cuMemcpy(address_of(to), address_of(from), bytes), "copying with cuMemcpy");
  // From pageable memory, cuMemcpy returns once the last piece is staged.
  check(driver().cuStreamSynchronize(nullptr), "waiting for cuMemcpy");
}

Stream::Stream(const Gpu& gpu) : gpu_(gpu.index_) {
  const OnGpu current(gpu_);
  handle_ = cuda::make_stream();
}

void Stream::copy(void* to, const void* from, std::size_t bytes) const {
  const OnGpu current(gpu_);
  check(driver().cuMemcpyAsync(address_of(to), address_of(from), bytes, handle_.get()),
        "copying with cuMemcpyAsync");
  check(driver().cuStreamSynchronize(handle_.get()), "waiting for cuMemcpyAsync");
}

}  // namespace peerlane::cli
