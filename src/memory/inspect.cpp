#include "memory/inspect.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "cuda/gpu.hpp"

namespace peerlane::memory {

Whereabouts::Whereabouts(const layout::Segments& segments, std::optional<Device> claimed)
    : device_(claimed.value_or(Device::cpu())) {
  if (claimed ? !claimed->is_cuda() : !cuda::driver_in_use()) return;
  if (claimed) cuda::require_gpu(claimed->index());
  for (std::size_t i = 0; i < segments.addresses.size(); ++i) {
    const Address address = segments.addresses[i];
    const cuda::PointerFacts facts = cuda::inspect(address);
    const Device found = facts.is_gpu ? Device::cuda(std::max(facts.gpu, 0)) : Device::cpu();
    if (!claimed && i == 0) device_ = found;
    if (found != device_) {
      throw std::invalid_argument(
          fmt::format("memory that should be on {} is on {}", to_string(device_), to_string(found)));
    }
    if (!facts.is_gpu) continue;
    // A cuMem range may span several allocations, so past the first one only its end can be checked.
    const Address end = address + segments.sizes[i];
    if (facts.has_legacy_handle ? end > facts.start + facts.size : !cuda::inspect(end - 1).is_gpu) {
      throw std::invalid_argument(
          fmt::format("{} bytes of GPU memory reach past the end of their allocation", segments.sizes[i]));
    }
    if (identities_.empty() || identities_.back().buffer_id != facts.buffer_id) {
      identities_.push_back({address, facts.buffer_id});
    }
  }
}

bool Whereabouts::unchanged() const {
  return std::ranges::all_of(
      identities_, [](const Identity& was) { return cuda::buffer_id(was.address) == was.buffer_id; });
}

bool all_pinned(std::span<const Address> addresses, std::span<const std::uint64_t> sizes, int gpu) {
  const cuda::OnGpu on_gpu(gpu);
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    if (const auto allocation = find_allocation(addresses[i], sizes[i])) allocation->block->pin(gpu);
    const cuda::PointerFacts facts = cuda::inspect(addresses[i]);
    if (!facts.is_pinned || addresses[i] + sizes[i] > facts.start + facts.size) return false;
  }
  return true;
}

}  // namespace peerlane::memory
