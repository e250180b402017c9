#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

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

/// One NIC of this machine, one of a peer's, and what has gone between them.
struct RailTally {
  std::string peer;  ///< `Peer::id()`.
  Lane lane = Lane::tcp;
  std::string near;
  std::string far;
  /// Why it is out of use. Empty if it works.
  std::string trouble;
  /// Of the transfers that this context started.
  std::uint64_t bytes = 0;
  /// The chunks that broke off on it, and were sent again.
  std::uint64_t failures = 0;
  /// What this side has posted for chunks on `rdma`, whoever started their transfers. Receives count too.
  std::uint64_t work_requests = 0;
};

struct Stats {
  Tally total;
  std::map<Lane, Tally> by_lane;
  std::map<std::string, Tally> by_peer;  ///< Keyed by `Peer::id()`.
  /// Those that have been tried, towards the peers that are connected.
  std::vector<RailTally> rails;
};

}  // namespace peerlane
