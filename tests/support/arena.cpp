#include "support/arena.hpp"

#include <array>
#include <cstring>
#include <new>

#include "support/chunked_range.hpp"
#include "support/gpu.hpp"

namespace peerlane::test {
namespace {

std::shared_ptr<void> allocate_pageable(std::size_t size) {
  static constexpr std::align_val_t like_cuda{256};
  return {operator new(size, like_cuda), [](void* data) { operator delete(data, like_cuda); }};
}

std::shared_ptr<void> allocate_inside_gpu_block(std::size_t size) {
  constexpr std::size_t margin = 4352;
  std::shared_ptr<void> block = gpu::allocate(size + 2 * margin);
  return {block, static_cast<std::byte*>(block.get()) + margin};
}

/// The first boundary between chunks comes early, where most views lie, and off any row's edge.
std::shared_ptr<void> allocate_across_chunks(std::int64_t size, gpu::ChunkedRange::Sharing sharing) {
  constexpr std::int64_t chunk = gpu::ChunkedRange::chunk_bytes;
  constexpr std::int64_t in_first_chunk = 9 * 256;
  const auto range = std::make_shared<gpu::ChunkedRange>(size / chunk + 2, sharing);
  return {range, range->data() + chunk - in_first_chunk};
}

std::shared_ptr<void> allocate_slab(Context& context, Memory memory, std::int64_t size) {
  const auto from_context = [&](Device device) {
    const Tensor tensor = context.allocate({size}, DType::uint8, device).tensor();
    return std::shared_ptr<void>(tensor.owner, tensor.data);
  };
  switch (memory) {
    case Memory::pageable:
      return allocate_pageable(size);
    case Memory::allocated:
      return from_context(Device::cpu());
    case Memory::pinned:
      return gpu::allocate_pinned(size);
    case Memory::gpu:
      return allocate_inside_gpu_block(size);
    case Memory::gpu_allocated:
      return from_context(Device::cuda(gpu::Select::current()));
    case Memory::gpu_pool:
      return gpu::allocate_from_pool(size);
    case Memory::gpu_chunks:
      return allocate_across_chunks(size, gpu::ChunkedRange::Sharing::descriptor);
    case Memory::gpu_fabric:
      return allocate_across_chunks(size, gpu::ChunkedRange::Sharing::fabric);
  }
  return nullptr;
}

}  // namespace

std::string_view to_string(Memory memory) {
  constexpr std::array names{"pageable",      "allocated", "pinned",     "gpu",
                             "gpu_allocated", "gpu_pool",  "gpu_chunks", "gpu_fabric"};
  return names.at(static_cast<std::size_t>(memory));
}

Arena::Arena(Context& context, Memory memory, ArenaSize size) : memory_(memory), size_(size) {
  const gpu::Select select(size.gpu);
  for (int slab = 0; slab < size.slabs; ++slab)
    slabs_.push_back(allocate_slab(context, memory, size.slab_bytes));
}

std::uint8_t* Arena::pointer(std::int64_t address) const {
  return static_cast<std::uint8_t*>(slabs_.at(address / size_.slab_bytes).get()) + address % size_.slab_bytes;
}

void Arena::move(void* dst, const void* src, std::size_t size) const {
  if (is_on_gpu(memory_)) {
    const gpu::Select select(size_.gpu);
    gpu::copy(dst, src, size);
  } else {
    std::memcpy(dst, src, size);
  }
}

void Arena::write(std::int64_t address, std::span<const std::uint8_t> bytes) const {
  move(pointer(address), bytes.data(), bytes.size());
}

void Arena::read(std::int64_t address, std::span<std::uint8_t> into) const {
  move(into.data(), pointer(address), into.size());
}

Bytes Arena::read() const {
  Bytes bytes(size());
  for (std::int64_t at = 0; at < size(); at += size_.slab_bytes) {
    read(at, std::span(bytes).subspan(at, size_.slab_bytes));
  }
  return bytes;
}

Bytes Arena::fill(std::uint64_t seed) const {
  Bytes bytes = random_bytes(size(), seed);
  for (std::int64_t at = 0; at < size(); at += size_.slab_bytes) {
    write(at, std::span(bytes).subspan(at, size_.slab_bytes));
  }
  return bytes;
}

void Arena::set(std::uint8_t value) const {
  for (const auto& slab : slabs_) {
    if (is_on_gpu(memory_)) {
      const gpu::Select select(size_.gpu);
      gpu::set(slab.get(), value, size_.slab_bytes);
    } else {
      std::memset(slab.get(), value, size_.slab_bytes);
    }
  }
}

std::vector<Tensor> Arena::tensors(const Selection& selection) const {
  std::vector<Tensor> tensors;
  tensors.reserve(selection.tensors.size());
  for (const Placement& placement : selection.tensors) {
    tensors.push_back({.data = pointer(placement.address),
                       .shape = selection.shape,
                       .dtype = selection.dtype,
                       .strides = placement.strides,
                       .owner = slabs_.at(placement.address / size_.slab_bytes)});
  }
  return tensors;
}

Region Arena::register_with(Context& context, const Selection& selection) const {
  const std::vector<Tensor> members = tensors(selection);
  return selection.is_list ? context.register_memory(members) : context.register_memory(members.front());
}

}  // namespace peerlane::test
