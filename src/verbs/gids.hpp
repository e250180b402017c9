#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "os/ip_address.hpp"

namespace peerlane::verbs {

/// An entry of a port's table of addresses.
struct Gid {
  enum class Type : std::uint8_t { infiniband, roce_v1, roce_v2 };

  int index = 0;
  Type type = Type::infiniband;
  os::IpAddress address;
};

/// The entries worth using, best first. RoCE v1 and link-local addresses do not cross a router, so they serve
/// only where there is nothing else. With an `index`, just that entry.
std::vector<Gid> usable_gids(std::vector<Gid> table, std::optional<int> index);

}  // namespace peerlane::verbs
