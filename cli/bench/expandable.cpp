#include "bench/expandable.hpp"

#include <map>
#include <mutex>
#include <vector>

#include "bench/gpu.hpp"
#include "cuda/gpu.hpp"
#include "peerlane/error.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

using cuda::check;
using cuda::driver;

constexpr std::size_t chunk_bytes = 20 * mib;
constexpr std::size_t alignment = 512;

constexpr std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

class Segment {
 public:
  explicit Segment(int gpu) : gpu_(gpu), reserved_(round_up(Gpu(gpu).free_bytes(), chunk_bytes)) {
    const cuda::OnGpu current(gpu_);
    check(driver().cuMemAddressReserve(&start_, reserved_, 0, 0, 0), "reserving GPU addresses");
  }
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  ~Segment() {
    cuda::release_on(gpu_, [&] {
      for (std::size_t at = 0; at < mapped_; at += chunk_bytes) driver().cuMemUnmap(start_ + at, chunk_bytes);
      for (const cuda::AllocationHandle chunk : chunks_) driver().cuMemRelease(chunk);
      driver().cuMemAddressFree(start_, reserved_);
    });
  }

  void* take(std::size_t bytes) {
    if (bytes > reserved_ - used_) throw Error("the GPU has too little memory");
    const cuda::OnGpu current(gpu_);
    while (mapped_ < used_ + bytes) grow();
    const cuda::Address address = start_ + used_;
    used_ += round_up(bytes, alignment);
    return reinterpret_cast<void*>(address);
  }

 private:
  void grow() {
    const cuda::AllocationProperties properties{.location = {.id = gpu_}};
    const cuda::AccessDescription access{.location = properties.location};
    const cuda::Address address = start_ + mapped_;
    cuda::AllocationHandle chunk = 0;
    check(driver().cuMemCreate(&chunk, chunk_bytes, &properties, 0), "allocating a chunk of GPU memory");
    chunks_.push_back(chunk);
    check(driver().cuMemMap(address, chunk_bytes, 0, chunk, 0), "mapping a chunk of GPU memory");
    mapped_ += chunk_bytes;
    check(driver().cuMemSetAccess(address, chunk_bytes, &access, 1), "opening a chunk of GPU memory");
  }

  int gpu_;
  std::size_t reserved_;
  cuda::Address start_ = 0;
  std::size_t mapped_ = 0;
  std::size_t used_ = 0;
  std::vector<cuda::AllocationHandle> chunks_;
};

}  // namespace

std::shared_ptr<void> allocate_expandable(int gpu, std::size_t bytes) {
  static std::mutex mutex;
  static std::map<int, std::weak_ptr<Segment>> segments;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Segment> segment = segments[gpu].lock();
  if (!segment) segments[gpu] = segment = std::make_shared<Segment>(gpu);
  return {segment, segment->take(bytes)};
}

}  // namespace peerlane::cli
