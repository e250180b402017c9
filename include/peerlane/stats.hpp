#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "peerlane/lane.hpp"

namespace peerlane {

/// Counts the finished transfers that a context started. Bandwidth is in bytes a second, from the
/// moment a transfer's bytes may move until it is done.
struct Tally {
  std::uint64_t bytes = 0;
  std::uint64_t transfers = 0;  ///< Those that succeeded.
  std::uint64_t failures = 0;
  std::uint64_t fallbacks = 0;
  double average_bandwidth = 0;
  double peak_bandwidth = 0;
};

struct Stats {
  Tally total;
  std::map<Lane, Tally> by_lane;
  std::map<std::string, Tally> by_peer;  ///< Keyed by `Peer::id()`.
};

}  // namespace peerlane
