#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>

#include "bench/workload.hpp"
#include "peerlane/context.hpp"

namespace peerlane::cli {

enum class Memory {
  ordinary,  ///< From `malloc` or `cuMemAlloc`.
  allocate,  ///< From `Context::allocate`.
  pinned,    ///< Host memory from `cuMemHostAlloc`.
};

const std::map<std::string, Memory>& memory_by_name();
std::string to_string(Memory memory);

/// Where tensors live, and what made them.
struct Place {
  Device device;
  Memory memory = Memory::ordinary;
  /// The GPU whose context pins host memory, so that no other GPU gets a context.
  int pinning_gpu = 0;
};

/// A contiguous tensor that owns its memory.
Tensor allocate(Context& context, const TensorSpec& spec, const Place& place);

std::span<std::byte> bytes_of(const Tensor& contiguous);

}  // namespace peerlane::cli
