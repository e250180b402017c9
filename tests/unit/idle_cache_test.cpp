#include "shares/idle_cache.hpp"

#include <gtest/gtest.h>

namespace peerlane::shares {
namespace {

using namespace std::chrono_literals;
using Cache = IdleCache<int, int>;

std::weak_ptr<int> keep(Cache& cache, int key) {
  auto value = std::make_shared<int>(key);
  cache.keep(key, [&] { return value; });
  return value;
}

TEST(IdleCache, TheLongestIdleMakesRoom) {
  Cache cache(2, 1h);
  const auto first = keep(cache, 1);
  const auto second = keep(cache, 2);
  EXPECT_TRUE(keep(cache, 1).expired()) << "a renewal replaced the value";
  const auto third = keep(cache, 3);
  EXPECT_FALSE(first.expired());
  EXPECT_TRUE(second.expired());
  EXPECT_FALSE(third.expired());
}

TEST(IdleCache, IdleEntriesGoEachTimeThatItFills) {
  Cache cache(2, 1ms);
  for (int round = 0; round < 3; ++round) {
    const auto value = keep(cache, round);
    EXPECT_TRUE(os::poll_until(os::Clock::now() + 30s, [&] { return value.expired(); }));
  }
}

TEST(IdleCache, AValueThatGoesMayUseTheCache) {
  Cache cache(2, 1h);
  const auto follower = keep(cache, 1);
  cache.keep(2, [&] {
    return std::shared_ptr<int>(new int(2), [&](const int* value) {
      delete value;
      cache.drop_if([](int key, int) { return key == 1; });
    });
  });
  cache.drop_if([](int key, int) { return key == 2; });
  EXPECT_TRUE(follower.expired());
}

}  // namespace
}  // namespace peerlane::shares
