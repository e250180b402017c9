// RDMA over several NICs, and over ones that fail.

#include <cstdlib>

#include "network/nics.hpp"

namespace peerlane::test {
namespace {

struct Traffic {
  Direction direction;
  bool is_packed;
};

std::ostream& operator<<(std::ostream& out, const Traffic& traffic) {
  return out << (traffic.is_packed ? "packed_" : "one_sided_") << traffic.direction;
}

class RdmaRails : public RdmaTest, public testing::WithParamInterface<Traffic> {
 protected:
  Pair& connect(const Options& options) {
    pair_.emplace(16 * mib, options);
    if (GetParam().is_packed) pair_->use_short_runs();
    return *pair_;
  }

  /// Repeats the transfer until one has had a chunk break off, since a quick rail may leave another nothing.
  Transfer copy_until_one_breaks() {
    std::optional<Transfer> last;
    EXPECT_TRUE(eventually([&] {
      EXPECT_TRUE(pair_->arrives(last.emplace(pair_->start(GetParam().direction))));
      return mentions(last->route(), "broke off") || HasFailure();
    }));
    return *last;
  }

  bool eventually_carries(const std::string& nic) {
    const std::uint64_t before = pair_->rail(nic).bytes;
    return eventually([&] { return pair_->copies(GetParam().direction) && pair_->rail(nic).bytes > before; });
  }

  std::optional<Pair> pair_;
};

TEST_P(RdmaRails, OneThatIsCutLeavesItsChunksToTheOtherAndIsUsedAgainLater) {
  Options options = by_rdma({"sim0", "sim1"});
  options.strict = true;
  Pair& pair = connect(options);
  ASSERT_TRUE(eventually_carries("sim0") && eventually_carries("sim1"));
  nics::cut_after("sim1", 100 * kib);
  const Transfer transfer = copy_until_one_breaks();
  EXPECT_EQ(transfer.lane(), Lane::rdma);
  EXPECT_GT(pair.rail("sim1").failures, 0);
  nics::mend("sim1");
  EXPECT_TRUE(eventually_carries("sim1"));
}

TEST_P(RdmaRails, TcpTakesOverFromTheLast) {
  Pair& pair = connect(by_rdma({"sim0"}, {Lane::rdma, Lane::tcp}));
  ASSERT_TRUE(eventually_carries("sim0"));
  nics::cut_after("sim0", 100 * kib);
  const Transfer transfer = copy_until_one_breaks();
  EXPECT_EQ(transfer.lane(), Lane::tcp);
  EXPECT_TRUE(transfer.route().fallback && mentions(transfer.route(), "not rdma: sim0 to sim0"))
      << to_string(transfer.route());
  EXPECT_EQ(pair.near.context.stats().total.fallbacks, 1);
  nics::mend("sim0");
  EXPECT_TRUE(eventually_carries("sim0"));
}

TEST_P(RdmaRails, WithNoneLeftTheTransferFailsAndThePeerIsKept) {
  Pair& pair = connect(by_rdma());
  ASSERT_TRUE(eventually_carries("sim0"));
  nics::cut_after("sim0", 100 * kib);
  EXPECT_TRUE(throws<Error>([&] { pair.start(GetParam().direction).wait(patience); },
                            {"no rdma link", "sim0 to sim0"}));
  EXPECT_FALSE(pair.far.next_notice(moment));
  nics::mend("sim0");
  EXPECT_TRUE(pair.copies(GetParam().direction));
}

INSTANTIATE_TEST_SUITE_P(, RdmaRails,
                         testing::Values(Traffic{Direction::get, false}, Traffic{Direction::put, false},
                                         Traffic{Direction::get, true}, Traffic{Direction::put, true}),
                         testing::PrintToStringParamName());

using RdmaDrain = RdmaTest;

TEST_F(RdmaDrain, AChunkThatWasDelayedOnAnOldRailNeverLands) {
  constexpr std::int64_t bytes = 8 * kib;
  Pair pair(bytes, by_rdma({"sim0"}, {Lane::rdma, Lane::tcp}));
  ASSERT_TRUE(pair.copies(Direction::put));
  pair.far.call([](Site&) { nics::delay("sim0"); });
  const Transfer put = pair.start(Direction::put);
  ASSERT_TRUE(eventually([&] { return pair.far.call([](Site&) { return nics::alive().held_bytes > 0; }); }));
  ASSERT_TRUE(pair.arrives(put));
  EXPECT_EQ(put.lane(), Lane::tcp);

  pair.far.fill(7);
  pair.far.call([](Site&) { nics::release("sim0"); });
  std::this_thread::sleep_for(moment);
  EXPECT_TRUE(same_bytes(pair.far.read(), random_bytes(bytes, 7)));
}

class ApartRdma : public RdmaTest {
 protected:
  void SetUp() override {
    REQUIRE_NETWORK();
    RdmaTest::SetUp();
  }
};

TEST_F(ApartRdma, SmallMessagesTakeAQueuePairAndSurviveItsLoss) {
  const Network network({});
  Options options = by_rdma({"sim0"}, {Lane::rdma, Lane::tcp});
  options.listen = "auto";
  Pair pair(kib, options);
  const Peer peer = *pair.far_view.peer();
  const Region word = pair.near.context.allocate({8}, DType::uint8);
  const auto eventually_sends_by = [&](Lane lane) {
    return eventually([&] {
      const Transfer send = peer.send(word);
      return succeeds(send) && send.lane() == lane;
    });
  };
  ASSERT_TRUE(eventually_sends_by(Lane::rdma));
  nics::take_counters("sim0");
  peer.notify(std::string(60 * kib, 'x'));
  EXPECT_EQ(pair.far.next_notice(patience), std::string(60 * kib, 'x'));
  EXPECT_GE(nics::take_counters("sim0").bytes_out, 60 * kib);

  nics::cut_after("sim0", 100);
  for (int i = 0; i < 100; ++i) peer.notify(std::to_string(i));
  for (int i = 0; i < 100; ++i) ASSERT_EQ(pair.far.next_notice(patience), std::to_string(i));
  EXPECT_TRUE(eventually_sends_by(Lane::tcp));
  nics::mend("sim0");
  EXPECT_TRUE(eventually_sends_by(Lane::rdma));
  EXPECT_FALSE(pair.far.next_notice(moment));
}

/// On real verbs. The two variables are shell commands that cut and mend the way between the NICs.
TEST(RealRdma, ARailThatIsCutInMidTransferLosesNothing) {
  const char* cut = std::getenv("PEERLANE_TEST_CUT");
  const char* mend = std::getenv("PEERLANE_TEST_MEND");
  if (cut == nullptr || mend == nullptr)
    GTEST_SKIP() << "this needs PEERLANE_TEST_CUT and PEERLANE_TEST_MEND";
  Pair pair(16 * mib, {.lanes = {{Lane::rdma, Lane::tcp}}, .peer_timeout = 20s, .threads = 1});
  for (const Direction direction : directions) {
    EXPECT_TRUE(eventually([&] {
      const Transfer transfer = pair.start(direction);
      return pair.arrives(transfer) && transfer.lane() == Lane::rdma && !transfer.route().fallback;
    }));
    ASSERT_EQ(std::system(cut), 0);
    const Transfer transfer = pair.start(direction);
    EXPECT_TRUE(pair.arrives(transfer));
    EXPECT_TRUE(transfer.route().fallback && mentions(transfer.route(), "broke off"))
        << to_string(transfer.route());
    ASSERT_EQ(std::system(mend), 0);
  }
}

}  // namespace
}  // namespace peerlane::test
