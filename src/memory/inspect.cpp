#include "memory/inspect.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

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
    if (facts.is_gpu) add_chunks(address, segments.sizes[i], facts);
  }
}

void Whereabouts::add_chunks(Address address, std::uint64_t size, const cuda::PointerFacts& facts) {
  std::optional<std::vector<Chunk>> chunks;
  if (!facts.has_legacy_handle) {
    const cuda::OnGpu on_gpu(device_.index());
    chunks = chunks_under(address, size, device_.index());
  } else if (address + size <= facts.start + facts.size) {
    chunks = std::vector{Chunk{facts.start, facts.size, facts.buffer_id, 0, address}};
  }
  if (!chunks) {
    throw std::invalid_argument(
        fmt::format("{} bytes of GPU memory reach past the end of their allocation", size));
  }
  for (const Chunk& chunk : *chunks) {
    if (chunks_.empty() || chunks_.back().identity() != chunk.identity()) chunks_.push_back(chunk);
  }
}

bool Whereabouts::unchanged() const {
  std::optional<cuda::OnGpu> on_gpu;
  return std::ranges::all_of(chunks_, [&](const Chunk& chunk) {
    if (chunk.block_id != 0 && !on_gpu) on_gpu.emplace(device_.index());
    return chunk.is_still_there();
  });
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
