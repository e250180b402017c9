#include "memory/staging.hpp"

#include <gtest/gtest.h>

#include <list>

namespace peerlane::memory {
namespace {

TEST(Staging, APeerThatHoldsAllItCanLeavesSomeForOthers) {
  const std::array<int, 2> peers{};
  std::list<Staging> held;
  const auto borrows = [&](const int& peer) {
    std::optional<Staging> staging =
        Staging::borrow({.residence = route::Residence::pageable, .peer = &peer}, [] { return true; });
    if (staging) held.push_back(std::move(*staging));
    return staging.has_value();
  };
  while (borrows(peers[0])) {
  }
  EXPECT_EQ(held.size(), 8);
  EXPECT_TRUE(borrows(peers[1]));
  EXPECT_FALSE(borrows(peers[1]));
  held.clear();
  EXPECT_TRUE(borrows(peers[0]));
}

}  // namespace
}  // namespace peerlane::memory
