// Peers come, send notices, die and fall silent.

#include <poll.h>

#include <future>
#include <unordered_set>

#include "support/link.hpp"

namespace peerlane::test {
namespace {

const Selection rows = tensor_at(64, {4, 1000});

bool readable(int descriptor, Seconds timeout) {
  pollfd request{.fd = descriptor, .events = POLLIN, .revents = 0};
  return poll(&request, 1, static_cast<int>(timeout / 1ms)) == 1;
}

TEST(Peers, ConnectAndAcceptMeetOnce) {
  Context a;
  Context b;
  Context c;
  EXPECT_TRUE(a.address().starts_with("pl1a."));
  EXPECT_TRUE(throws<Timeout>([&] { b.accept(0s); }));
  const Peer b_of_a = a.connect(b.address());
  const Peer a_of_b = b.accept(patience);
  EXPECT_EQ(a.connect(b.address()), b_of_a);
  EXPECT_TRUE(throws<Timeout>([&] { b.accept(moment); }));
  EXPECT_EQ(b.connect(a.address()), a_of_b);
  EXPECT_EQ((std::unordered_set{b_of_a, a.connect(b.address()), a.connect(c.address())}.size()), 2U);
}

TEST(Peers, BothSidesMayDialAtOnce) {
  for (const Lane lane : {Lane::local, Lane::tcp}) {
    for (int round = 0; round < 10; ++round) {
      std::array sites{Site(Memory::pageable, {.lanes = {{lane}}}),
                       Site(Memory::pageable, {.lanes = {{lane}}})};
      for (Site& site : sites) site.view(rows).share({.name = "rows"});
      const auto fetch = [](Site& site, const Site& from) {
        const Peer peer = site.context.connect(from.context.address(), {.timeout = patience});
        contents(peer.open("rows", patience));
      };
      auto other = std::async(std::launch::async, [&] { fetch(sites[1], sites[0]); });
      fetch(sites[0], sites[1]);
      other.get();
      for (Site& site : sites) ASSERT_FALSE(site.context.next_event(0s));
    }
  }
}

TEST(Peers, BothEndsOfAConnectionToOneselfOpenOneRegion) {
  Site site;
  const Bytes expected = reference_of(rows).gather(site.arena.fill(1));
  site.view(rows).share({.name = "rows"});
  const Peer dialled = site.context.connect(site.context.address(), {.timeout = patience});
  for (const Peer& end : {dialled, site.context.accept(patience)})
    EXPECT_TRUE(same_bytes(contents(end.open("rows", patience)), expected));
}

TEST(Peers, ConnectWithNoTimeToWaitPolls) {
  Context context;
  FarSite far;
  const std::string address = far.address();
  far.process().freeze();
  EXPECT_TRUE(throws<Timeout>([&] { context.connect(address, {.timeout = 0s}); }));
  far.process().thaw();
  EXPECT_TRUE(eventually_stops_throwing<Timeout>([&] { context.connect(address, {.timeout = 0s}); }));
}

TEST(Events, TheDescriptorIsReadableWhileOneWaits) {
  Link link({Path::two_contexts});
  link.fill(1);
  Context& owner = link.far.site().context;
  const View near = link.near.view(rows);
  const View far = link.open(rows);
  EXPECT_FALSE(readable(owner.fileno(), 0s));
  for (const char* notice : {"first", "second"}) link.near.context.copy(near, far, {.notice = notice}).wait();

  for (const char* notice : {"first", "second"}) {
    ASSERT_TRUE(readable(owner.fileno(), patience));
    const std::optional<Event> event = owner.next_event(0s);
    ASSERT_TRUE(event);
    EXPECT_EQ(event->kind, Event::Kind::notice);
    EXPECT_EQ(event->data, notice);
    EXPECT_EQ(event->peer, owner.connect(link.near.context.address()));
  }
  EXPECT_FALSE(readable(owner.fileno(), 0s));
  EXPECT_FALSE(owner.next_event(moment));
}

TEST(Events, EachPeerOfAListGetsOneNotice) {
  Site near;
  near.arena.fill(9);
  std::array<FarSite, 3> peers{FarSite(Place::this_process), FarSite(Place::other_process, Memory::allocated),
                               FarSite(Place::other_process, Memory::pageable, {.lanes = {{Lane::tcp}}})};
  // From each peer one row is fetched, and another row is sent to it.
  const Selection table = tensor_at(64, {6, 1000});
  const View own = near.view(table);
  std::vector<View> dst;
  std::vector<View> src;
  for (int index = 0; index < 3; ++index) {
    peers.at(index).fill(index);
    const View far = near.context.open(peers.at(index).share(rows), patience);
    dst.insert(dst.end(), {own.select(0, index), far.select(0, 1)});
    src.insert(src.end(), {far.select(0, 0), own.select(0, 3 + index)});
  }
  const Transfer transfer = near.context.copy(dst, src, {.notice = "all"});
  ASSERT_TRUE(succeeds(transfer));
  EXPECT_EQ(transfer.nbytes(), 6000U);

  for (int index = 0; index < 3; ++index) {
    EXPECT_EQ(peers.at(index).next_notice(patience), "all");
    EXPECT_EQ(peers.at(index).next_notice(moment), std::nullopt);
    EXPECT_TRUE(same_bytes(reference_of(rows.slice(0, 0, 2)).gather(peers.at(index).read()),
                           contents(own.take(0, {index, 3 + index}))));
  }
}

TEST(Events, NoPeerGetsANoticeIfOneOfThemFails) {
  Site near;
  near.arena.fill(1);
  FarSite healthy;
  FarSite revoking;
  const std::string token = revoking.share(rows);
  const std::vector<View> dst{near.context.open(healthy.share(rows), patience),
                              near.context.open(token, patience)};
  revoking.revoke(token);
  EXPECT_TRUE(
      fails_with<Revoked>(near.context.copy(dst, std::vector(2, near.view(rows)), {.notice = "never"})));
  EXPECT_EQ(healthy.next_notice(moment), std::nullopt);
  EXPECT_EQ(revoking.next_notice(0s), std::nullopt);
}

using Loss = WiredTest;

TEST_P(Loss, AKilledPeerFailsWhatWaitsOnItAndNothingElse) {
  // Longer than the test waits: death must be noticed, not inferred from silence.
  Link link(GetParam(), {}, {.peer_timeout = 10 * patience});
  Context& context = link.near.context;
  FarSite bystander;
  bystander.fill(7);
  const View near = link.near.view(rows);
  const std::string token = link.far.share(rows);
  const View far = context.open(token, patience);
  const View other = context.open(bystander.share(rows), patience);
  const Peer peer = context.connect(link.far.address());
  const Plan plan = context.plan(near, far);
  ASSERT_TRUE(succeeds(plan.start()));
  auto opening = std::async(std::launch::async, [&] { peer.open("never shared", patience); });

  link.far.process().kill();
  EXPECT_TRUE(throws<PeerLost>([&] { opening.get(); }));
  expect_lost(context, peer);
  EXPECT_TRUE(fails_with<PeerLost>(context.copy(near, far)));
  EXPECT_TRUE(fails_with<PeerLost>(context.copy(far, near)));
  EXPECT_TRUE(fails_with<PeerLost>(plan.start()));
  EXPECT_TRUE(throws<PeerLost>([&] { context.open(token, patience); }));

  ASSERT_TRUE(succeeds(context.copy(near, other)));
  EXPECT_TRUE(same_bytes(contents(near), reference_of(rows).gather(bystander.read())));
}

TEST_P(Loss, APeerThatClosesIsLostToo) {
  Link link(GetParam());
  const View far = link.open(rows);
  link.far.call([](Site& site) { site.context.close(patience); });
  expect_lost(link.near.context, *far.peer());
  EXPECT_TRUE(fails_with<PeerLost>(link.near.context.copy(link.near.view(rows), far)));
}

INSTANTIATE_WIRED(Host, Loss,
                  std::vector<Wiring>{
                      {Path::shm, Memory::pageable, Memory::allocated}, {Path::shm}, {Path::network}});
INSTANTIATE_WIRED(Gpu, Loss, std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu}});

/// On these lanes the owner's threads take part in a put.
using ServedLoss = WiredTest;

TEST_P(ServedLoss, AKilledPeerFailsTransfersInFlight) {
  Link link(GetParam(), {16 * mib, 1}, {.peer_timeout = 10 * patience});
  link.near.arena.set(1);
  const Selection all = tensor_at(0, {16, mib});
  const View near = link.near.view(all);
  const View far = link.open(all);
  ASSERT_TRUE(succeeds(link.near.context.copy(far, near)));
  link.far.process().freeze();
  const Transfer put = link.near.context.copy(far, near);
  EXPECT_TRUE(stays_pending(put));
  link.far.process().kill();
  EXPECT_TRUE(fails_with<PeerLost>(put));
}

TEST_P(ServedLoss, AFrozenPeerIsLostAfterThePeerTimeout) {
  Link link(GetParam(), {}, {.peer_timeout = 700ms});
  link.fill(1);
  const View far = link.open(rows);
  link.far.process().freeze();
  const Transfer put = link.near.context.copy(far, link.near.view(rows));
  EXPECT_TRUE(fails_with<PeerLost>(put));
  expect_lost(link.near.context, *far.peer());
}

INSTANTIATE_WIRED(Host, ServedLoss, std::vector<Wiring>{{Path::shm}, {Path::network}});

TEST(Heartbeats, KeepAnIdlePeerEvenIfItIsMorePatient) {
  Context context({.peer_timeout = 700ms});
  FarSite far(Place::other_process, Memory::pageable, {.peer_timeout = 1h});
  const Peer peer = context.connect(far.address());
  EXPECT_FALSE(context.next_event(1600ms));
  EXPECT_TRUE(peer.connected());
}

TEST(Heartbeats, AFrozenListenerCannotHangConnect) {
  Context context({.peer_timeout = 200ms});
  FarSite far;
  const std::string address = far.address();
  far.process().freeze();
  EXPECT_TRUE(throws<PeerLost>([&] { context.connect(address, {.timeout = patience}); }));
  far.process().thaw();
}

using Threads = LinkedTest;

TEST_P(Threads, ShareOneContext) {
  constexpr int threads = 4;
  const Selection table = tensor_at(64, {threads, 2, 5000});
  const std::string token = link().far.share(table);
  std::vector<std::future<void>> workers;
  workers.reserve(threads);
  for (int index = 0; index < threads; ++index) {
    workers.push_back(std::async(std::launch::async, [&, index] {
      for (int round = 0; round < 25; ++round) {
        const View far = context().open(token, patience).operator View().select(0, index);
        const View near = link().near.view(table).select(0, index);
        const Transfer get = context().copy(near.select(0, 0), far.select(0, 0));
        context().copy(far.select(0, 1), near.select(0, 1), {.notice = "put"}).wait(patience);
        get.wait(patience);
        context().revoke(near.share());
      }
    }));
  }
  for (auto& worker : workers) worker.get();
  link().expect_copied(Direction::get, table.select(1, 0), table.select(1, 0));
  link().expect_copied(Direction::put, table.select(1, 1), table.select(1, 1));
  EXPECT_TRUE(link().matches_models());
  EXPECT_EQ(context().stats().total.transfers, 50U * threads);
  for (int notice = 0; notice < 25 * threads; ++notice) ASSERT_EQ(link().far.next_notice(patience), "put");
  EXPECT_EQ(link().far.next_notice(0s), std::nullopt);
}

INSTANTIATE_WIRED(Host, Threads, host_wirings());
INSTANTIATE_WIRED(Gpu, Threads, gpu_wirings());

}  // namespace
}  // namespace peerlane::test
