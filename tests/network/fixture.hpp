#pragma once

#include <algorithm>

#include "support/link.hpp"
#include "support/network.hpp"

namespace peerlane::test {

using Side = Network::Side;

/// Tests between two machines. Their suites' names begin with `Apart`.
class ApartTest : public testing::Test {
 protected:
  void SetUp() override { REQUIRE_NETWORK(); }
};

/// Two sites with one slab each, and a view of all of the far one.
struct Pair {
  /// The far side listens, and the near one dials.
  Pair(std::int64_t bytes, const Options& near_options, const Options& far_options,
       Memory memory = Memory::pageable);
  Pair(std::int64_t bytes, const Options& both, Memory memory = Memory::pageable)
      : Pair(bytes, both, both, memory) {}

  /// Turns both views into runs of 4 KiB.
  void use_short_runs();

  /// Of fresh bytes, with a notice.
  Transfer start(Direction direction);
  /// Whether the last transfer succeeds, with every byte there and one notice.
  testing::AssertionResult arrives(const Transfer& transfer);
  testing::AssertionResult copies(Direction direction) { return arrives(start(direction)); }

  /// Those of a lane, as the near side has seen them.
  std::vector<RailTally> rails(Lane lane) const;
  /// By the far end's name. All zero if it has not been tried.
  RailTally rail(const std::string& far_nic) const;
  testing::AssertionResult eventually_has_working(Lane lane, int count) const;

  Selection whole;
  FarSite far;
  Site near;
  std::string token;
  View near_view;
  View far_view;

 private:
  std::uint64_t seed_ = 0;
  Direction direction_ = Direction::get;
};

bool mentions(const Route& route, std::string_view words);

/// A rail is given up after half of its peer timeout.
inline Options between_machines(std::vector<Lane> lanes = {Lane::tcp}) {
  return {.listen = "auto", .lanes = std::move(lanes), .peer_timeout = 3s, .threads = 2};
}

}  // namespace peerlane::test
