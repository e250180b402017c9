#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "peerlane/stats.hpp"

namespace peerlane::cli {

using RailTallies = std::vector<RailTally>;

/// What went over the rails between the two sides, in some span of time.
struct RailUse {
  /// The near side's, less those that neither carried bytes nor had trouble.
  RailTallies rails;
  /// Of both sides.
  std::uint64_t work_requests = 0;

  static RailUse so_far(RailTallies near, const RailTallies& far);
  RailUse since(const RailUse& earlier) const;

  /// Of the bytes, from 0 to 1.
  double share_of(const RailTally& rail) const;
  /// Nothing unless bytes went by `rdma`.
  std::optional<double> work_requests_a_mib() const;
};

}  // namespace peerlane::cli
