// What the rdma lane posts and registers, and what it says when it cannot.

#include "network/nics.hpp"

namespace peerlane::test {
namespace {

using Rdma = RdmaTest;

nics::Counters far_counters(Pair& pair) {
  return pair.far.call([](Site&) { return nics::take_counters("sim0"); });
}

TEST_F(Rdma, LongRunsGoOneSidedInChains) {
  Pair pair(32 * mib, by_rdma());
  for (const Direction direction : directions) {
    ASSERT_TRUE(pair.copies(direction));
    const nics::Counters near = nics::take_counters("sim0");
    const nics::Counters far = far_counters(pair);
    EXPECT_GE(direction == Direction::get ? near.reads : near.writes, 32);
    EXPECT_LE(near.signalled, near.send_requests / 3);
    EXPECT_EQ(far.reads + far.writes, 0);
  }
}

TEST_F(Rdma, ShortRunsArePackedIntoAFewRequestsForEachMib) {
  constexpr std::uint64_t mibs = 64;
  Pair pair(mibs * mib, by_rdma());
  pair.use_short_runs();
  for (const Direction direction : directions) {
    ASSERT_TRUE(pair.copies(direction));
    const nics::Counters near = nics::take_counters("sim0");
    const nics::Counters far = far_counters(pair);
    EXPECT_GE((direction == Direction::get ? far : near).writes, mibs);
    EXPECT_EQ(near.reads, 0);
    EXPECT_LE(near.send_requests + near.receive_requests + far.send_requests + far.receive_requests,
              8 * mibs);
  }
  EXPECT_GE(pair.rail("sim0").work_requests, 2 * mibs);
  EXPECT_TRUE(eventually([&] {
    return pair.far.call([](Site& site) {
      const std::vector<RailTally> rails = site.context.stats().rails;
      return !rails.empty() && rails.back().work_requests >= 2 * mibs;
    });
  }));
}

TEST_F(Rdma, ARegionIsRegisteredOnceAndUntilItIsClosed) {
  Options options = by_rdma();
  options.threads = 1;
  Pair pair(4 * mib, options);
  ASSERT_TRUE(pair.copies(Direction::get));
  const Region region = pair.near.context.allocate({4 * mib}, DType::uint8);
  const std::uint64_t locked = nics::alive().locked_bytes;
  nics::take_counters("sim0");
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(succeeds(pair.near.context.copy(region, pair.far_view)));
  EXPECT_EQ(nics::take_counters("sim0").registrations, 1);
  EXPECT_EQ(nics::alive().locked_bytes, locked + 4 * mib);
  region.close();
  EXPECT_EQ(nics::alive().locked_bytes, locked);
}

TEST_F(Rdma, ContextsShareADeviceAndLeaveNoQueuePair) {
  {
    Pair first(mib, by_rdma());
    Pair second(mib, by_rdma());
    ASSERT_TRUE(first.copies(Direction::get) && second.copies(Direction::put));
    EXPECT_GE(nics::alive().queue_pairs, 2);
    EXPECT_EQ(nics::alive().contexts, 2) << "one for each of the two devices";
  }
  EXPECT_EQ(nics::alive().queue_pairs, 0);
}

TEST_F(Rdma, ARegionBeyondTheMemlockLimitIsPackedAndTheRouteSaysWhy) {
  Options options = by_rdma();
  options.threads = 1;
  Pair pair(32 * mib, options);
  pair.far.call([](Site&) { nics::set_memlock(16 * mib); });
  const CapturedLog log;
  for (const Direction direction : directions) {
    const Transfer transfer = pair.start(direction);
    ASSERT_TRUE(pair.arrives(transfer));
    EXPECT_EQ(transfer.lane(), Lane::rdma);
    EXPECT_TRUE(transfer.route().fallback);
    EXPECT_TRUE(mentions(transfer.route(),
                         "at the peer, not one-sided, but packed: the NIC cannot lock 33554432 more bytes"));
  }
  EXPECT_EQ(log.count("ulimit -l"), 1) << log.text();
  EXPECT_EQ(pair.near.context.stats().total.fallbacks, 2);
}

TEST_F(Rdma, WithHardlyAnyLockableMemoryTcpTakesOverUnlessItMayNot) {
  nics::set_memlock(64 * kib);
  Options options = by_rdma({"sim0"}, {Lane::rdma, Lane::tcp});
  const CapturedLog log;
  Pair pair(mib, options);
  const Transfer get = pair.start(Direction::get);
  ASSERT_TRUE(pair.arrives(get));
  EXPECT_EQ(get.lane(), Lane::tcp);
  EXPECT_TRUE(get.route().fallback && mentions(get.route(), "memlock limit")) << to_string(get.route());
  EXPECT_EQ(log.count("slower path, not rdma"), 1) << log.text();
  EXPECT_EQ(pair.near.context.stats().by_lane.at(Lane::tcp).fallbacks, 1);

  options.strict = true;
  Pair strict(mib, options);
  EXPECT_TRUE(
      throws<Error>([&] { strict.start(Direction::put).wait(patience); }, {"no rdma link", "memlock limit"}));
  nics::set_memlock(nics::unlimited);
  EXPECT_TRUE(strict.copies(Direction::put));
}

TEST_F(Rdma, TheGidIsChosenByTypeAndAddressUnlessItIsGiven) {
  constexpr int link_local_v2 = 1;
  constexpr int global_ipv6 = 4;
  Options options = by_rdma();
  options.gid_index = global_ipv6;
  EXPECT_TRUE(Pair(mib, options, by_rdma()).copies(Direction::get));
  options.gid_index = link_local_v2;
  options.peer_timeout = 1s;
  Pair unroutable(mib, options);
  EXPECT_TRUE(throws<Error>([&] { unroutable.start(Direction::get).wait(patience); },
                            {"no packet gets from fe80", "gid_index"}));
  options.gid_index = 99;
  EXPECT_TRUE(throws<Unsupported>([&] { Pair(mib, options, by_rdma()); },
                                  {"only rdma could join", "the side that connects", "no GID at gid_index"}));
}

TEST_F(Rdma, ASideWithoutAPortIsNamedAndAMistypedOneIsAFallback) {
  const std::vector lanes{Lane::rdma, Lane::tcp};
  for (const std::vector<std::string>& names : {std::vector<std::string>{}, {"sin0"}}) {
    Pair pair(mib, by_rdma({"sim0"}, lanes), by_rdma(names, lanes));
    const Transfer get = pair.start(Direction::get);
    ASSERT_TRUE(pair.arrives(get));
    EXPECT_EQ(get.lane(), Lane::tcp);
    EXPECT_EQ(get.route().fallback, !names.empty());
    EXPECT_TRUE(mentions(get.route(), "not rdma: at the side that listens, sim0: it is not among `nics`"))
        << to_string(get.route());
  }
}

TEST_F(Rdma, RevokeDestroysTheQueuePairOfAWriterThatDoesNotAnswer) {
  Options options = by_rdma();
  options.peer_timeout = patience;
  options.threads = 1;
  Pair pair(8 * mib, options);
  ASSERT_TRUE(pair.copies(Direction::put));
  // The request gets through, and then the writes are held up in the fabric.
  pair.far.call([](Site&) { nics::cut_after("sim0", mib); });
  const Transfer put = pair.start(Direction::put);
  ASSERT_TRUE(eventually([&] {
    return pair.far.call([](Site& site) {
      std::array<std::uint8_t, 64> first{};
      site.arena.read(0, first);
      return std::ranges::equal(first, random_bytes(first.size(), 2));
    });
  }));
  EXPECT_TRUE(pair.far.revoke(pair.token));
  pair.far.fill(7);
  pair.far.call([](Site&) { nics::mend("sim0"); });
  EXPECT_TRUE(fails_with<Revoked>(put));
  EXPECT_TRUE(same_bytes(pair.far.read(), random_bytes(8 * mib, 7)));
}

}  // namespace
}  // namespace peerlane::test
