#pragma once

#include <cstddef>
#include <memory>

namespace peerlane::memory {

/// Pinned memory, aligned to a cache line at least. It goes back to a pool when dropped, which never calls
/// the driver, because freeing would wait for the whole GPU.
std::shared_ptr<std::byte> lend_pinned(std::size_t bytes, int gpu);

/// A `T` in such memory.
template <class T>
requires std::is_trivially_destructible_v<T> std::shared_ptr<T> make_pinned(int gpu) {
  std::shared_ptr<std::byte> memory = lend_pinned(sizeof(T), gpu);
  T* object = new (memory.get()) T{};
  return {std::move(memory), object};
}

}  // namespace peerlane::memory
