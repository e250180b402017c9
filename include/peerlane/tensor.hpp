#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "peerlane/device.hpp"
#include "peerlane/dtype.hpp"

namespace peerlane {

using Shape = std::vector<std::int64_t>;

/// Returns the `cudaStream_t` on which the calling thread's framework queues work for a GPU.
/// Called only on the caller's thread, inside a call that starts a transfer, shares or reads.
using CurrentStream = void* (*)(int gpu);

/// Describes memory of this process that somebody else allocated.
struct Tensor {
  void* data = nullptr;
  Shape shape{};
  DType dtype = DType::uint8;
  /// In bytes, and possibly zero or negative. Empty means row-major.
  std::vector<std::int64_t> strides{};
  /// Unset: the CUDA driver is asked, if this process already uses it.
  std::optional<Device> device{};
  bool read_only = false;
  /// Held for as long as the memory may be touched, and released on any thread, the context's own too. So
  /// its deleter must not close or destroy the context.
  std::shared_ptr<void> owner{};
  /// The stream that transfers wait for by default. Null means CUDA's default stream.
  CurrentStream current_stream = nullptr;
};

}  // namespace peerlane
