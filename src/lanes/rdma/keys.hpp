#pragma once

#include <optional>

#include "verbs/device.hpp"

namespace peerlane::lanes::rdma {

struct Memory {
  /// Keeps it alive, and forgets its registrations before it lets go.
  verbs::RegistrationCache::Owner owner = verbs::RegistrationCache::forever;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::optional<int> gpu{};
};

/// Registers it unless that has been done. For a GPU it tries dma-buf, and then peer memory. Throws `Error`,
/// with the cause and the cure.
verbs::Key key_for(verbs::Device& device, const Memory& memory, verbs::Access access);

}  // namespace peerlane::lanes::rdma
