#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>

#include "bench/workload.hpp"
#include "peerlane/context.hpp"

namespace peerlane::cli {

enum class Memory {
  ordinary,    ///< From `malloc` or `cuMemAlloc`.
  allocate,    ///< From `Context::allocate`.
  pinned,      ///< Host memory from `cuMemHostAlloc`.
  expandable,  ///< GPU memory, as PyTorch makes it under `expandable_segments:True`.
  async,       ///< GPU memory from `cuMemAllocAsync`, which cannot be exported.
};

constexpr bool only_on_host(Memory memory) { return memory == Memory::pinned; }
constexpr bool only_on_gpu(Memory memory) { return memory == Memory::expandable || memory == Memory::async; }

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
