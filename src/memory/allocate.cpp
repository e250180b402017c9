#include <map>
#include <mutex>

#include "memory/block.hpp"
#include "memory/gpu_block.hpp"
#include "memory/host_block.hpp"
#include "os/process.hpp"

namespace peerlane::memory {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<Address, std::weak_ptr<const Allocation>> by_address;
  std::uint64_t next_id = std::uint64_t{1} << 63;
};

void forget(const Allocation* allocation) {
  const std::unique_ptr<const Allocation> freed_after_unlocking(allocation);
  auto& registry = os::per_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  registry.by_address.erase(allocation->block->address());
}

}  // namespace

std::shared_ptr<const Allocation> allocate(std::uint64_t size, Device device, Fill fill) {
  const std::shared_ptr<Allocation> allocation(
      new Allocation(device.is_cuda() ? allocate_on_gpu(size, device.index(), fill) : allocate_on_host(size)),
      forget);
  auto& registry = os::per_process<Registry>();
  const std::lock_guard lock(registry.mutex);
  allocation->id = registry.next_id++;
  registry.by_address[allocation->block->address()] = allocation;
  return allocation;
}

std::shared_ptr<const Allocation> find_allocation(Address address, std::uint64_t size) {
  std::shared_ptr<const Allocation> below;
  {
    auto& registry = os::per_process<Registry>();
    const std::lock_guard lock(registry.mutex);
    const auto above = registry.by_address.upper_bound(address);
    if (above != registry.by_address.begin()) below = std::prev(above)->second.lock();
  }
  return below && address + size <= below->block->address() + below->size ? below : nullptr;
}

}  // namespace peerlane::memory
