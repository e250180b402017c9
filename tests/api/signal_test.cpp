// Signals, as host threads use them.

#include <thread>

#include "support/link.hpp"

namespace peerlane::test {
namespace {

const Selection bytes = tensor_at(64, {4000});

TEST(NearSignal, CountsUpAndReleasesWaitsInTurn) {
  Context context;
  const Signal signal = context.signal();
  EXPECT_EQ(signal.value(), 0U);
  EXPECT_FALSE(signal.peer());
  EXPECT_TRUE(succeeds(signal.when(0)));
  const Transfer five = signal.when(5);
  const Transfer two = signal.when(2);
  EXPECT_TRUE(succeeds(signal.post()));
  EXPECT_TRUE(stays_pending(two));
  EXPECT_TRUE(succeeds(signal.post(3)));
  EXPECT_TRUE(succeeds(two));
  EXPECT_FALSE(five.done());
  EXPECT_EQ(signal.value(), 4U);
}

TEST(NearSignal, AWaitThatTimesOutCanBeRepeated) {
  Context context;
  const Signal signal = context.signal();
  EXPECT_TRUE(throws<Timeout>([&] { signal.wait(1, 0s); }));
  EXPECT_TRUE(throws<Timeout>([&] { signal.wait(1, moment); }));
  const std::jthread poster([&] {
    std::this_thread::sleep_for(moment);
    signal.post();
  });
  signal.wait(1, patience);
  EXPECT_EQ(signal.value(), 1U);
}

TEST(NearSignal, NextWaitsForOneMoreEachTime) {
  Context context;
  const Signal signal = context.signal();
  const Transfer first = signal.next();
  const Transfer second = signal.next();
  signal.post();
  EXPECT_TRUE(succeeds(first));
  EXPECT_TRUE(stays_pending(second));
  signal.post();
  EXPECT_TRUE(succeeds(second));
}

TEST(NearSignal, APostWaitsForItsDependenciesAndFailsWithThem) {
  Context context;
  const Signal go = context.signal();
  const Signal signal = context.signal();
  const Transfer never = go.when(2);
  const Transfer post = signal.post(1, {.after = {go.when(1)}});
  const Transfer doomed = signal.post(10, {.after = {never}});
  EXPECT_TRUE(stays_pending(post));
  go.post();
  EXPECT_TRUE(succeeds(post));
  EXPECT_TRUE(never.cancel(patience));
  EXPECT_THROW(doomed.wait(patience), Error);
  EXPECT_EQ(signal.value(), 1U);
}

TEST(NearSignal, NoPostOfManyThreadsIsLost) {
  Context context;
  const Signal signal = context.signal();
  std::vector<std::jthread> posters(4);
  for (std::jthread& poster : posters) {
    poster = std::jthread([&] {
      for (int i = 0; i < 500; ++i) signal.post();
    });
  }
  signal.wait(2000, patience);
  posters.clear();
  EXPECT_EQ(signal.value(), 2000U);
}

TEST(NearSignal, ThousandsAreDistinctAndReusedOnesStartAtZero) {
  Context context;
  for (int round = 0; round < 2; ++round) {
    std::vector<Signal> signals;
    for (std::uint64_t i = 1; i <= 5000; ++i) signals.emplace_back(context.signal()).post(i);
    for (std::size_t i = 0; i < signals.size(); ++i) ASSERT_EQ(signals[i].value(), i + 1);
  }
}

TEST(NearSignal, ClosingTheContextEndsItsWaits) {
  Context context;
  const Signal signal = context.signal();
  const Transfer waiting = signal.when(1);
  const std::jthread closer([&] {
    std::this_thread::sleep_for(moment);
    context.close(patience);
  });
  EXPECT_TRUE(throws<Cancelled>([&] { signal.wait(1, patience); }));
  EXPECT_TRUE(fails_with<Cancelled>(waiting));
}

/// Has the far site open the signal, and keep it.
void hand_over(FarSite& far, const std::string& token) {
  far.call([](Site& site, const std::string& held) { site.kept = Signal(site.context.open(held, patience)); },
           token);
}

void post_from(FarSite& far, std::uint64_t count) {
  far.call([](Site& site, std::uint64_t by) { std::any_cast<Signal&>(site.kept).post(by).wait(patience); },
           count);
}

/// The token of a new signal, which the far site keeps.
std::string new_signal_at(FarSite& far) {
  return far.call([](Site& site) { return site.kept.emplace<Signal>(site.context.signal()).share(); });
}

using FarSignal = LinkedTest;

TEST_P(FarSignal, IsRaisedByThePeerThatOpensIt) {
  const Signal signal = context().signal();
  const Transfer waiting = signal.when(503);
  hand_over(link().far, signal.share());
  post_from(link().far, 3);
  signal.wait(3, patience);
  EXPECT_FALSE(waiting.done());
  link().far.call([](Site& site) {
    for (int i = 0; i < 500; ++i) std::any_cast<Signal&>(site.kept).post();
  });
  EXPECT_TRUE(succeeds(waiting));
  EXPECT_EQ(signal.value(), 503U);
}

TEST_P(FarSignal, CanBeOpenedByName) {
  const Signal signal = context().signal();
  signal.share({.name = "layers"});
  link().far.call(
      [](Site& site, const std::string& address) {
        site.kept = Signal(site.context.connect(address).open("layers", patience));
      },
      context().address());
  post_from(link().far, 2);
  signal.wait(2, patience);
}

TEST_P(FarSignal, CanOnlyBePosted) {
  const Opened opened = context().open(new_signal_at(link().far), patience);
  ASSERT_TRUE(opened.is_signal());
  const Signal far = opened;
  EXPECT_TRUE(far.peer());
  const std::vector<std::function<void()>> refused{[&] { far.value(); },
                                                   [&] { far.wait(1, 0s); },
                                                   [&] { far.when(1); },
                                                   [&] { far.next(); },
                                                   [&] { far.share(); },
                                                   [&] { far.device_handle(); },
                                                   [&] { View{opened}.shape(); },
                                                   [&] { Signal{context().open(link().far.share(bytes), patience)}.post(); }};
  for (const auto& call : refused) EXPECT_TRUE(throws<std::invalid_argument>(call));
}

TEST_P(FarSignal, IsRaisedByAPutOnceEveryByteHasLanded) {
  const Signal landed = context().open(new_signal_at(link().far), patience);
  const Transfer put = context().copy(link().open(bytes), link().near.view(bytes), {.signal = landed});
  const Bytes seen = link().far.call([](Site& site) {
    std::any_cast<Signal&>(site.kept).wait(1, patience);
    return site.arena.read();
  });
  link().expect_copied(Direction::put, bytes, bytes);
  EXPECT_TRUE(same_bytes(seen, link().far_model));
  EXPECT_TRUE(succeeds(put));
}

TEST_P(FarSignal, ANearOneCountsTheCopiesThatSucceed) {
  const Signal landed = context().signal();
  const std::string token = link().far.share(bytes);
  const Plan plan = context().plan(link().near.view(bytes), context().open(token, patience));
  link().expect_copied(Direction::get, bytes, bytes);
  for (std::uint64_t count = 1; count <= 3; ++count) {
    const Transfer get = plan.start({.signal = landed});
    landed.wait(count, patience);
    EXPECT_TRUE(link().matches_models());
    EXPECT_TRUE(succeeds(get));
  }
  link().far.revoke(token);
  EXPECT_TRUE(fails_with<Revoked>(plan.start({.signal = landed})));
  EXPECT_EQ(landed.value(), 3U);
}

TEST_P(FarSignal, IsNotRaisedAfterRevoke) {
  const Signal signal = context().signal();
  const std::string token = signal.share();
  hand_over(link().far, token);
  post_from(link().far, 1);
  signal.wait(1, patience);
  EXPECT_TRUE(context().revoke(token, patience));
  EXPECT_TRUE(link().far.call([](Site& site) -> bool {
    const Signal& revoked = std::any_cast<Signal&>(site.kept);
    revoked.post();
    return throws<Revoked>([&] { revoked.peer()->flush(patience); }, {"signal"});
  }));
  EXPECT_EQ(signal.value(), 1U);
  EXPECT_TRUE(link().far.call(
      [](Site& site, const std::string& held) -> bool {
        return throws<Revoked>([&] { site.context.open(held, patience); });
      },
      token));
}

INSTANTIATE_WIRED(Host, FarSignal, host_wirings());
INSTANTIATE_WIRED(Gpu, FarSignal, std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu}});

using LostSignal = LinkedTest;

TEST_P(LostSignal, FailsWaitsForMoreUntilAnotherPeerOpensIt) {
  const Signal signal = context().signal();
  const Signal unrelated = context().signal();
  const std::string token = signal.share();
  hand_over(link().far, token);
  post_from(link().far, 1);
  signal.wait(1, patience);
  const Transfer waiting = signal.when(2);
  link().far.process().kill();
  EXPECT_TRUE(fails_with<PeerLost>(waiting));
  EXPECT_TRUE(throws<PeerLost>([&] { signal.wait(2, patience); }));
  EXPECT_TRUE(succeeds(signal.when(1)));
  EXPECT_TRUE(throws<Timeout>([&] { unrelated.wait(1, 0s); }));

  FarSite successor;
  hand_over(successor, token);
  const Transfer again = signal.when(2);
  post_from(successor, 1);
  EXPECT_TRUE(succeeds(again));
}

TEST_P(LostSignal, OutlastsAllButTheLastPeerThatCloses) {
  const Signal signal = context().signal();
  FarSite other;
  hand_over(link().far, signal.share());
  hand_over(other, signal.share());
  const Transfer waiting = signal.when(2);
  const auto close = [](Site& site) { site.context.close(patience); };
  other.call(close);
  EXPECT_TRUE(stays_pending(waiting));
  post_from(link().far, 1);
  link().far.call(close);
  EXPECT_TRUE(fails_with<PeerLost>(waiting));
  EXPECT_EQ(signal.value(), 1U);
}

TEST_P(LostSignal, CannotBePosted) {
  const Signal far = context().open(new_signal_at(link().far), patience);
  link().far.process().kill();
  ASSERT_TRUE(context().next_event(patience));
  EXPECT_TRUE(fails_with<PeerLost>(far.post()));
}

INSTANTIATE_WIRED(Host, LostSignal, std::vector<Wiring>{{Path::shm}, {Path::network}});

}  // namespace
}  // namespace peerlane::test
