#include "bench/memory.hpp"

#include <algorithm>
#include <memory>
#include <new>

#include "bench/expandable.hpp"
#include "bench/gpu.hpp"

namespace peerlane::cli {
namespace {

std::shared_ptr<void> allocate_bytes(std::size_t bytes, const Place& place) {
  if (place.memory == Memory::expandable) return allocate_expandable(place.device.index(), bytes);
  if (place.memory == Memory::async) return Gpu(place.device.index()).allocate_async(bytes);
  if (place.device.is_cuda()) return Gpu(place.device.index()).allocate(bytes);
  if (place.memory == Memory::pinned) return Gpu(place.pinning_gpu).allocate_pinned(bytes);
  static constexpr std::align_val_t as_frameworks_align{64};
  return {operator new(bytes, as_frameworks_align),
          [](void* data) { operator delete(data, as_frameworks_align); }};
}

}  // namespace

const std::map<std::string, Memory>& memory_by_name() {
  static const std::map<std::string, Memory> names{{"ordinary", Memory::ordinary},
                                                   {"allocate", Memory::allocate},
                                                   {"pinned", Memory::pinned},
                                                   {"expandable", Memory::expandable},
                                                   {"async", Memory::async}};
  return names;
}

std::string to_string(Memory memory) {
  return std::ranges::find_if(memory_by_name(), [&](const auto& entry) { return entry.second == memory; })
      ->first;
}

Tensor allocate(Context& context, const TensorSpec& spec, const Place& place) {
  if (place.memory == Memory::allocate)
    return context.allocate(spec.shape, spec.dtype, place.device).tensor();
  const std::shared_ptr<void> owner = allocate_bytes(spec.nbytes(), place);
  return {.data = owner.get(), .shape = spec.shape, .dtype = spec.dtype, .owner = owner};
}

std::span<std::byte> bytes_of(const Tensor& contiguous) {
  const TensorSpec spec{"", contiguous.shape, contiguous.dtype};
  return {static_cast<std::byte*>(contiguous.data), spec.nbytes()};
}

}  // namespace peerlane::cli
