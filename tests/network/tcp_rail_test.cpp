// TCP over several interfaces, and over ones that fail.

#include <fmt/core.h>

#include "conformance/checks.hpp"
#include "network/fixture.hpp"

namespace peerlane::test {
namespace {

using ApartRails = ApartTest;

void slow_down(const Network& network, int rail, int mbit_per_s) {
  for (const auto& [side, name] : {std::pair(Side::near, "near"), std::pair(Side::far, "far")}) {
    network.run(side, fmt::format("tc qdisc add dev {}{} root tbf rate {}mbit burst 128k latency 20ms", name,
                                  rail, mbit_per_s));
  }
}

TEST_F(ApartRails, ALargeTransferUsesEach) {
  for (const bool is_flat : {false, true}) {
    const Network network({.rails = 2, .is_flat = is_flat});
    Pair pair(16 * mib, between_machines());
    ASSERT_TRUE(pair.eventually_has_working(Lane::tcp, 2));
    EXPECT_TRUE(eventually([&] {
      EXPECT_TRUE(pair.copies(Direction::put));
      return network.bytes_sent(Side::near, 0) > mib && network.bytes_sent(Side::near, 1) > mib;
    }));
  }
}

TEST_F(ApartRails, AFasterOneTakesMore) {
  const Network network({.rails = 2});
  slow_down(network, 0, 20);
  slow_down(network, 1, 200);
  Pair pair(24 * mib, between_machines());
  ASSERT_TRUE(pair.eventually_has_working(Lane::tcp, 2));
  ASSERT_TRUE(pair.copies(Direction::get));
  EXPECT_GT(pair.rail("far0").bytes, 0);
  EXPECT_GT(pair.rail("far1").bytes, 2 * pair.rail("far0").bytes);
}

class ApartCut : public ApartTest, public testing::WithParamInterface<std::tuple<int, Direction, bool>> {};

TEST_P(ApartCut, InMidTransferLosesNothingAndTheRailIsUsedAgainLater) {
  const auto [rail, direction, encrypt] = GetParam();
  const std::string nic = fmt::format("far{}", rail);
  const Network network({.rails = 2});
  // Neither must be done before the other has begun.
  for (const int each : {0, 1}) slow_down(network, each, 400);
  Options options = between_machines();
  options.encrypt = encrypt;
  options.strict = true;
  const CapturedLog log;
  Pair pair(16 * mib, options);
  ASSERT_TRUE(pair.eventually_has_working(Lane::tcp, 2));

  network.cut(rail, mib);
  const Transfer transfer = pair.start(direction);
  ASSERT_TRUE(pair.arrives(transfer));
  EXPECT_TRUE(mentions(transfer.route(), "broke off on the rail near" + std::to_string(rail)));
  EXPECT_GT(pair.rail(nic).failures, 0);
  ASSERT_TRUE(pair.eventually_has_working(Lane::tcp, 1));
  EXPECT_EQ(log.count("out of use"), 1) << log.text();

  // What was held up on the old rail would now land on these newer bytes.
  ASSERT_TRUE(pair.copies(Direction::put));
  network.mend();
  ASSERT_TRUE(pair.eventually_has_working(Lane::tcp, 2));
  EXPECT_TRUE(same_bytes(pair.far.read(), pair.near.arena.read()));
  const std::uint64_t before = pair.rail(nic).bytes;
  EXPECT_TRUE(eventually([&] { return pair.copies(Direction::get) && pair.rail(nic).bytes > before; }));
}

INSTANTIATE_TEST_SUITE_P(, ApartCut,
                         testing::Values(std::tuple(0, Direction::get, false),
                                         std::tuple(0, Direction::put, true),
                                         std::tuple(1, Direction::put, false)));

TEST_F(ApartRails, EveryShapeArrivesThoughOneIsCutMeanwhile) {
  const Network network({.rails = 2, .has_ipv4 = false, .has_ipv6 = true});
  Link link({Path::network}, {}, between_machines());
  Checks check(link, Lane::tcp);
  check.copy(copy_shapes().front(), Direction::get);
  ASSERT_TRUE(eventually(
      [&] { return std::ranges::count(link.near.context.stats().rails, "", &RailTally::trouble) == 2; }));
  const int busier = network.bytes_sent(Side::far, 0) > network.bytes_sent(Side::far, 1) ? 0 : 1;
  network.cut(busier, 100 * kib);
  for (const Direction direction : directions) {
    for (const CopyShape& shape : copy_shapes()) ASSERT_NO_FATAL_FAILURE(check.notice(shape, direction));
  }
}

TEST_F(ApartRails, MessagesAndNoticesComeOnceAndInOrderWhicheverIsCut) {
  constexpr int count = 3000;
  const Network network({.rails = 2});
  Pair pair(kib, between_machines());
  const Peer peer = *pair.far_view.peer();
  int sent = 0;
  for (const int rail : {0, 1, 0}) {
    ASSERT_TRUE(pair.eventually_has_working(Lane::tcp, 2));
    network.cut(rail, 20 * kib);
    for (int i = 0; i < count; ++i) peer.notify(std::to_string(sent++));
    const int in_order = pair.far.call(
        [](Site& site, int first) {
          int next = first;
          while (next < first + count &&
                 site.context.next_event(patience).value().data == std::to_string(next))
            ++next;
          return next - first;
        },
        sent - count);
    ASSERT_EQ(in_order, count);
    network.mend();
  }
  EXPECT_FALSE(pair.far.next_notice(moment));
}

/// The near ports of the connections to the far side.
std::vector<std::string> ports_in_use(const Network& network) {
  std::istringstream rows(
      network.run(Side::near, "ss -Htn state established | awk '{ sub(/.*:/, \"\", $3); print $3 }'"));
  return {std::istream_iterator<std::string>(rows), {}};
}

TEST_F(ApartRails, AnyOneSocketMayBeReset) {
  const Network network({});
  Pair pair(4 * mib, between_machines());
  // Two strands of the control connection, and two links.
  const auto has_all = [&] { return pair.copies(Direction::get) && ports_in_use(network).size() == 4; };
  ASSERT_TRUE(eventually(has_all));
  for (const std::string& port : ports_in_use(network)) {
    network.filter(Side::far, fmt::format("tcp sport {} reject with tcp reset", port));
    EXPECT_TRUE(eventually([&] {
      EXPECT_TRUE(pair.copies(Direction::put));
      return std::ranges::count(ports_in_use(network), port) == 0;
    }));
    ASSERT_TRUE(eventually(has_all));
  }
  EXPECT_GT(pair.rail("far0").failures, 0);
  EXPECT_FALSE(pair.near.context.next_event(0s));
}

TEST_F(ApartRails, IdleSocketsThatANatHasForgottenAreReplaced) {
  const Network network({});
  // So that the first links cannot finish before the last are made.
  slow_down(network, 0, 100);
  Options options = between_machines();
  options.threads = 10;
  Pair pair(10 * mib, options);
  ASSERT_TRUE(eventually([&] { return ports_in_use(network).size() == 2; }));
  const std::vector<std::string> strands = ports_in_use(network);
  ASSERT_TRUE(eventually([&] { return pair.copies(Direction::get) && ports_in_use(network).size() >= 12; }));
  for (const std::string& port : ports_in_use(network)) {
    if (std::ranges::count(strands, port) == 0)
      network.filter(Side::far, fmt::format("tcp sport {} drop", port));
  }
  EXPECT_TRUE(
      succeeds(pair.near.context.copy(pair.far_view.slice(0, 0, kib), pair.near_view.slice(0, 0, kib))));
  EXPECT_EQ(pair.rail("far0").failures, 1);
}

TEST_F(ApartRails, OneThatIsDownAtFirstIsTakenUpLater) {
  const Network network({.rails = 2});
  FarSite far(Place::fresh_process, Memory::pageable, between_machines());
  network.run(Side::near, "ip link set near1 down");
  Context near(between_machines());
  const Peer peer = near.connect(far.address());
  ASSERT_EQ(near.stats().rails.size(), 2);
  EXPECT_EQ(near.stats().rails.back().near, "near1");
  EXPECT_NE(near.stats().rails.back().trouble, "");
  network.run(Side::near, "ip link set near1 up");
  EXPECT_TRUE(eventually([&] { return near.stats().rails.back().trouble.empty(); }));
}

TEST_F(ApartRails, AnOutageOfAllThatThePeerOutlastsFailsNothing) {
  const Network network({});
  Options options = between_machines();
  options.peer_timeout = patience;
  Pair pair(mib, options);
  network.run(Side::near, "ip link set near0 down");
  const Transfer put = pair.start(Direction::put);
  EXPECT_THROW(put.wait(0.5s), Timeout);
  network.run(Side::near, "ip link set near0 up");
  EXPECT_TRUE(pair.arrives(put));
}

TEST_F(ApartRails, WithAllOfThemCutThePeerIsLost) {
  const Network network({.rails = 2});
  Options options = between_machines();
  options.peer_timeout = 1s;
  Pair pair(16 * mib, options);
  ASSERT_TRUE(pair.eventually_has_working(Lane::tcp, 2));
  for (const int rail : {0, 1}) network.cut(rail, mib);
  EXPECT_TRUE(fails_with<PeerLost>(pair.start(Direction::put)));
}

TEST_F(ApartRails, ADeadPeerIsNotTakenForABrokenRail) {
  const Network network({.rails = 2});
  Options options = between_machines();
  options.peer_timeout = 1000s;
  Pair pair(16 * mib, options);
  ASSERT_TRUE(pair.eventually_has_working(Lane::tcp, 2));
  ASSERT_TRUE(pair.copies(Direction::put));
  pair.far.process().freeze();
  const Transfer put = pair.start(Direction::put);
  pair.far.process().kill();
  EXPECT_TRUE(fails_with<PeerLost>(put));
}

TEST_F(ApartRails, ASmallTransferDoesNotQueueBehindALargeOne) {
  const Network network({});
  slow_down(network, 0, 10);
  Options options = between_machines();
  options.peer_timeout = patience;
  // Its two chunks would take a minute, which is longer than the small one is given.
  Pair pair(64 * mib, options);
  const Transfer large = pair.start(Direction::get);
  ASSERT_TRUE(eventually([&] { return network.bytes_sent(Side::far, 0) > 256 * kib; }));
  const Region small = pair.near.context.allocate({100 * kib}, DType::uint8);
  EXPECT_TRUE(
      succeeds(pair.near.context.copy(small, pair.far_view.slice(0, 0, 100 * kib), {.notice = "small"})));
  EXPECT_EQ(pair.far.next_notice(patience), "small");
  EXPECT_TRUE(large.cancel(patience));
}

TEST_F(ApartRails, CancellingDoesNotWaitForALinkToBeMade) {
  const Network network({});
  Options options = between_machines();
  options.peer_timeout = 1000s;
  Pair pair(mib, options);
  network.filter(Side::far, "tcp flags == syn drop");
  const Transfer put = pair.start(Direction::put);
  EXPECT_TRUE(stays_pending(put));
  EXPECT_TRUE(put.cancel(patience));
}

}  // namespace
}  // namespace peerlane::test
