#pragma once

// Takes the place of the header of this name, so that `peerlane/device.cuh` runs on threads of the host.

#include <atomic>
#include <barrier>
#include <thread>

#define PEERLANE_DEVICE inline
#define PEERLANE_DEVICE_ROLLED

namespace peerlane::detail {

struct HostBlock {
  explicit HostBlock(unsigned threads) : size(threads), barrier(threads) {}

  unsigned size;
  std::barrier<> barrier;
  std::atomic<bool> any = false;
};

inline thread_local HostBlock* this_block = nullptr;
inline thread_local unsigned this_rank = 0;

inline unsigned long load(const unsigned long* word) { return __atomic_load_n(word, __ATOMIC_ACQUIRE); }
inline unsigned long load_from_host(const unsigned long* word) { return load(word); }

inline void store_for_host(unsigned long* word, unsigned long value) {
  __atomic_store_n(word, value, __ATOMIC_RELEASE);
}
inline void store_unordered(unsigned long* word, unsigned long value) {
  __atomic_store_n(word, value, __ATOMIC_RELAXED);
}

inline unsigned long fetch_add(unsigned long* word, unsigned long count) {
  return __atomic_fetch_add(word, count, __ATOMIC_ACQUIRE);
}
inline void add(unsigned long* word, unsigned long count) {
  __atomic_fetch_add(word, count, __ATOMIC_RELEASE);
}

inline void fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }
inline void compiler_barrier() { std::atomic_signal_fence(std::memory_order_seq_cst); }
inline void pause() { std::this_thread::yield(); }

inline unsigned block_rank() { return this_rank; }
inline unsigned block_size() { return this_block->size; }
inline void block_barrier() { this_block->barrier.arrive_and_wait(); }

inline bool block_any(bool value) {
  if (value) this_block->any = true;
  block_barrier();
  const bool any = this_block->any;
  block_barrier();
  this_block->any = false;
  block_barrier();
  return any;
}

}  // namespace peerlane::detail
