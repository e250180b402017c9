#pragma once

// The CUDA calls that an application would make for itself.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "cuda/handles.hpp"

namespace peerlane::cli {

/// Any thread may call it.
class Gpu {
 public:
  /// Throws `Unsupported` if there is no such GPU.
  explicit Gpu(int index);

  std::string name() const;
  std::uint64_t free_bytes() const;

  std::shared_ptr<void> allocate(std::size_t bytes) const;
  /// From the default pool, as `cudaMallocAsync` does.
  std::shared_ptr<void> allocate_async(std::size_t bytes) const;
  std::shared_ptr<void> allocate_pinned(std::size_t bytes) const;

  /// One `cuMemcpy` between any two kinds of memory, and the wait for it.
  void copy(void* to, const void* from, std::size_t bytes) const;

 private:
  friend class Stream;

  int index_;
};

/// A stream that waits for no other.
class Stream {
 public:
  explicit Stream(const Gpu& gpu);

  /// One `cuMemcpyAsync`, and the wait for it.
  void copy(void* to, const void* from, std::size_t bytes) const;

 private:
  int gpu_;
  cuda::Stream handle_;
};

}  // namespace peerlane::cli
