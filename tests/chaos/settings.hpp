#pragma once

#include <cstdint>
#include <optional>

#include "support/expect.hpp"

namespace peerlane::test::chaos {

constexpr int processes = 4;
constexpr int members_a_process = 2;
/// A member's threads that offer memory; as many take what others offer.
constexpr int stalls_a_member = 2;

/// A busy machine may exceed it. That is one more loss, which the run must survive like any other.
constexpr Seconds peer_timeout = 1s;

struct Settings {
  /// It fixes what each thread chooses, but not how they interleave.
  std::uint64_t seed = 0;
  Seconds duration = 60s;
  bool gpu = false;
  bool rdma = false;
  /// The first process is on one machine, and the others on another.
  bool apart = false;
  bool measures_loss = false;
};

/// Prints the usage, and gives nothing, unless the arguments are good.
std::optional<Settings> read_settings(int argc, char** argv);

}  // namespace peerlane::test::chaos
