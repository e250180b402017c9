#pragma once

// All that `peerlane/device.cuh` needs of the GPU. Loads acquire, and stores release, unless they say
// otherwise. The two ends of a direct channel are on one GPU, so they need no fence wider than that.

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#error "peerlane/device.cuh needs compute capability 7.5 or later"
#endif

#define PEERLANE_DEVICE __device__ __forceinline__
/// Unrolled loops would cost the caller registers and code at every call.
#define PEERLANE_DEVICE_ROLLED _Pragma("unroll 1")

namespace peerlane {
namespace detail {

PEERLANE_DEVICE unsigned long load(const unsigned long* word) {
  unsigned long value;
  asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

/// For a word that the host or a copy engine may write.
PEERLANE_DEVICE unsigned long load_from_host(const unsigned long* word) {
  unsigned long value;
  asm volatile("ld.acquire.sys.u64 %0, [%1];" : "=l"(value) : "l"(word) : "memory");
  return value;
}

PEERLANE_DEVICE void store_for_host(unsigned long* word, unsigned long value) {
  asm volatile("st.release.sys.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

PEERLANE_DEVICE void store_unordered(unsigned long* word, unsigned long value) {
  asm volatile("st.relaxed.sys.u64 [%0], %1;" : : "l"(word), "l"(value) : "memory");
}

/// Acquires, and returns the old value.
PEERLANE_DEVICE unsigned long fetch_add(unsigned long* word, unsigned long count) {
  unsigned long old;
  asm volatile("atom.acquire.gpu.add.u64 %0, [%1], %2;" : "=l"(old) : "l"(word), "l"(count) : "memory");
  return old;
}

/// Releases, and does not wait for the result.
PEERLANE_DEVICE void add(unsigned long* word, unsigned long count) {
  asm volatile("red.release.gpu.add.u64 [%0], %1;" : : "l"(word), "l"(count) : "memory");
}

PEERLANE_DEVICE void fence() { __threadfence(); }

/// Keeps the compiler from assuming that accesses of different types cannot meet.
PEERLANE_DEVICE void compiler_barrier() { asm volatile("" : : : "memory"); }

/// Between two looks at host memory.
PEERLANE_DEVICE void pause() { asm volatile("nanosleep.u32 100;"); }

PEERLANE_DEVICE unsigned block_rank() {
  return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
}

PEERLANE_DEVICE unsigned block_size() { return blockDim.x * blockDim.y * blockDim.z; }

PEERLANE_DEVICE void block_barrier() { __syncthreads(); }

/// A barrier too.
PEERLANE_DEVICE bool block_any(bool value) { return __syncthreads_or(value) != 0; }

}  // namespace detail
}  // namespace peerlane
