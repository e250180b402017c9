#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "peerlane/context.hpp"
#include "support/bytes.hpp"
#include "support/selection.hpp"

namespace peerlane::test {

enum class Memory {
  pageable,
  allocated,      ///< `Context::allocate` on the host.
  pinned,         ///< `cuMemHostAlloc`.
  gpu,            ///< Part of a larger `cuMemAlloc`, as a caching allocator hands out.
  gpu_allocated,  ///< `Context::allocate` on the GPU.
  gpu_pool,       ///< `cuMemAllocAsync`, which cannot be exported.
  gpu_chunks,     ///< Across several cuMem allocations, which are shared by descriptor.
  gpu_fabric,     ///< The same, shared by fabric handle.
};

std::string_view to_string(Memory memory);
constexpr bool is_on_gpu(Memory memory) { return memory >= Memory::gpu; }
constexpr bool needs_gpu(Memory memory) { return memory >= Memory::pinned; }

struct ArenaSize {
  std::int64_t slab_bytes = 96 * kib;
  int slabs = 3;
  int gpu = 0;  ///< Where the slabs are, if they are on one.

  constexpr ArenaSize on_gpu(int ordinal) const { return {slab_bytes, slabs, ordinal}; }
  constexpr std::int64_t bytes() const { return slab_bytes * slabs; }
  /// The address at which a slab begins.
  constexpr std::int64_t slab(int index) const { return slab_bytes * index; }
};

/// A few separate allocations ("slabs") of one kind of memory, whose bytes are numbered end to end.
/// Tests compare all of it, so whatever a view leaves out is a guard. Access bypasses the library.
class Arena {
 public:
  Arena(Context& context, Memory memory, ArenaSize size);

  std::int64_t size() const { return size_.bytes(); }
  std::uint8_t* pointer(std::int64_t address) const;

  /// Within one slab.
  void write(std::int64_t address, std::span<const std::uint8_t> bytes) const;
  void read(std::int64_t address, std::span<std::uint8_t> into) const;

  Bytes read() const;
  /// Writes, and returns, `random_bytes(size(), seed)`.
  Bytes fill(std::uint64_t seed) const;
  void set(std::uint8_t value) const;

  /// The tensors that a selection starts from. They keep their slabs alive.
  std::vector<Tensor> tensors(const Selection& selection) const;
  Region register_with(Context& context, const Selection& selection) const;

 private:
  void move(void* dst, const void* src, std::size_t size) const;

  Memory memory_;
  ArenaSize size_;
  std::vector<std::shared_ptr<void>> slabs_;
};

}  // namespace peerlane::test
