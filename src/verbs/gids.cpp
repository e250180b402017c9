#include "verbs/gids.hpp"

#include <algorithm>

namespace peerlane::verbs {

std::vector<Gid> usable_gids(std::vector<Gid> table, std::optional<int> index) {
  std::erase_if(table,
                [&](const Gid& gid) { return gid.address.is_wildcard() || (index && gid.index != index); });
  if (table.empty()) return table;
  const auto drawbacks = [](const Gid& gid) {
    return std::pair(gid.type == Gid::Type::roce_v1,
                     gid.type != Gid::Type::infiniband && gid.address.is_link_local());
  };
  const auto fewest = drawbacks(std::ranges::min(table, {}, drawbacks));
  std::erase_if(table, [&](const Gid& gid) { return drawbacks(gid) != fewest; });
  std::stable_partition(table.begin(), table.end(), [](const Gid& gid) { return gid.address.is_ipv4(); });
  return table;
}

}  // namespace peerlane::verbs
