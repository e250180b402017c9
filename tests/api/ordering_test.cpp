// When transfers and shares take effect, and how they end early.

#include <thread>

#include "support/link.hpp"

namespace peerlane::test {
namespace {

const Selection rows = tensor_at(64, {4, 1000});

/// A get that cannot finish until it is released, because its peer is frozen.
class StalledTransfer {
 public:
  explicit StalledTransfer(Context& context) : transfer_(start(context)) {}

  const Transfer& transfer() const { return transfer_; }
  After after() const { return {transfer_}; }
  void release() { far_.process().thaw(); }
  void fail() { far_.process().kill(); }

 private:
  Transfer start(Context& context) {
    const View src = context.open(far_.share(rows), patience);
    far_.process().freeze();
    return context.copy(context.allocate(src.shape(), src.dtype()), src);
  }

  FarSite far_{Place::fresh_process, Memory::pageable, {.lanes = {{Lane::tcp}}}};
  Transfer transfer_;
};

class Ordering : public WiredTest {
 protected:
  void SetUp() override {
    WiredTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    // Only the far side narrows its lanes, so that the near one can reach a stalled peer over tcp.
    far_site.emplace(GetParam().place(), GetParam().far, GetParam().narrow());
    site.emplace(GetParam().near);
    far_site->fill(1);
    site->arena.fill(2);
    near = site->view(rows);
    far = site->context.open(far_site->share(rows), patience);
  }

  Transfer get(std::int64_t row, const CopyOptions& options = {}) {
    return site->context.copy(near->select(0, row), far->select(0, row), options);
  }
  Transfer put(std::int64_t row, const CopyOptions& options = {}) {
    return site->context.copy(far->select(0, row), near->select(0, row), options);
  }

  testing::AssertionResult nothing_happened() {
    if (far_site->next_notice(moment)) return testing::AssertionFailure() << "a notice came";
    if (auto same = same_bytes(far_site->read(), random_bytes(ArenaSize().bytes(), 1)); !same) return same;
    return same_bytes(site->arena.read(), random_bytes(ArenaSize().bytes(), 2));
  }

  Bytes far_row(std::int64_t row) { return reference_of(rows.select(0, row)).gather(far_site->read()); }

  std::optional<FarSite> far_site;
  std::optional<Site> site;
  std::optional<View> near;
  std::optional<View> far;
};

TEST_P(Ordering, ATransferWaitsForThoseItFollows) {
  StalledTransfer stalled(site->context);
  const Bytes first_row = far_row(0);
  // The far row goes to the near side, on to another row there, and back.
  const Transfer fetch = get(0, {.after = stalled.after()});
  const Transfer move = site->context.copy(near->select(0, 1), near->select(0, 0), {.after = After{fetch}});
  const Transfer send = put(1, {.notice = "back", .after = After{fetch, move}});
  EXPECT_TRUE(stays_pending(send));
  EXPECT_FALSE(send.done());
  EXPECT_FALSE(send.error());
  EXPECT_TRUE(throws<Timeout>([&] { send.wait(0s); }));
  EXPECT_TRUE(nothing_happened());

  stalled.release();
  ASSERT_TRUE(succeeds(send));
  EXPECT_TRUE(fetch.done() && move.done() && send.done());
  EXPECT_EQ(far_site->next_notice(patience), "back");
  EXPECT_TRUE(same_bytes(far_row(1), first_row));
}

TEST_P(Ordering, AFailedTransferFailsItsFollowers) {
  StalledTransfer stalled(site->context);
  const Transfer follower = put(0, {.notice = "never", .after = stalled.after()});
  const Transfer next = get(1, {.notice = "never", .after = After{follower}});
  stalled.fail();
  EXPECT_TRUE(fails_with<PeerLost>(stalled.transfer()));
  EXPECT_TRUE(fails_with<PeerLost>(follower));
  EXPECT_TRUE(fails_with<PeerLost>(next));
  EXPECT_TRUE(fails_with<PeerLost>(put(2, {.notice = "never", .after = After{next}})));
  EXPECT_TRUE(throws<PeerLost>([&] { std::rethrow_exception(next.error()); }));
  EXPECT_TRUE(nothing_happened());
}

TEST_P(Ordering, CancelWinsBeforeTheStartAndLosesAfterTheEnd) {
  StalledTransfer stalled(site->context);
  const Transfer waiting = put(0, {.notice = "never", .after = stalled.after()});
  const Transfer follower = get(1, {.after = After{waiting}});
  EXPECT_TRUE(waiting.cancel(patience));
  EXPECT_TRUE(waiting.done());
  EXPECT_TRUE(fails_with<Cancelled>(waiting));
  EXPECT_TRUE(fails_with<Cancelled>(follower));
  stalled.release();
  ASSERT_TRUE(succeeds(stalled.transfer()));
  EXPECT_TRUE(nothing_happened());

  EXPECT_FALSE(stalled.transfer().cancel());
  EXPECT_FALSE(stalled.transfer().error());
}

TEST_P(Ordering, ADroppedTransferFinishesOrLogsItsFailure) {
  StalledTransfer stalled(site->context);
  put(0, {.notice = "dropped", .after = stalled.after()});
  stalled.release();
  EXPECT_EQ(far_site->next_notice(patience), "dropped");
  EXPECT_TRUE(same_bytes(far_row(0), contents(near->select(0, 0))));

  const CapturedLog log;
  const std::string token = far_site->share(rows);
  const View revoked = site->context.open(token, patience);
  far_site->revoke(token);
  EXPECT_TRUE(fails_with<Revoked>(site->context.copy(*near, revoked)));
  EXPECT_EQ(log.text(), "") << "a failure that was seen is not logged";
  site->context.copy(*near, revoked);
  EXPECT_TRUE(eventually([&] { return log.count("revoked") == 1; })) << log.text();
}

TEST_P(Ordering, ALongChainDoesNotExhaustTheStack) {
  StalledTransfer stalled(site->context);
  Transfer last = stalled.transfer();
  const Plan plan = site->context.plan(near->select(0, 0), near->select(0, 1));
  for (int link = 0; link < (GetParam().needs_gpu() ? 200 : 20'000); ++link)
    last = plan.start({.after = After{last}});
  stalled.release();
  EXPECT_TRUE(succeeds(last));
}

INSTANTIATE_WIRED(Host, Ordering, host_wirings());
INSTANTIATE_WIRED(Gpu, Ordering, std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu}});

TEST(ShareOrdering, OpenWaitsForWhatTheShareFollows) {
  Site owner;
  Context other;
  StalledTransfer stalled(owner.context);
  const std::string token = owner.view(rows).share({.after = stalled.after()});
  EXPECT_TRUE(throws<Timeout>([&] { other.open(token, moment); }));
  stalled.release();
  EXPECT_NO_THROW(other.open(token, patience));
}

TEST(ShareOrdering, AShareBehindAFailedTransferNeverOpens) {
  Site owner;
  Context other;
  StalledTransfer stalled(owner.context);
  const std::string token = owner.view(rows).share({.after = stalled.after()});
  stalled.fail();
  EXPECT_TRUE(throws<Revoked>([&] { other.open(token, patience); }));
}

TEST(Cancel, WithNoTimeToWaitPollsAndLeavesTheLaneWorking) {
  Link link({Path::network}, {8 * mib, 1});
  link.fill(1);
  const Selection all = tensor_at(0, {8 * mib});
  const View far = link.open(all);
  link.far.process().freeze();
  const Transfer get = link.near.context.copy(link.near.view(all), far, {.notice = "never"});
  EXPECT_TRUE(stays_pending(get));
  EXPECT_TRUE(eventually([&] {
    try {
      return get.cancel(0s);
    } catch (const StillInUse&) {
      link.far.process().thaw();
      return false;
    }
  }));
  link.near_model = link.near.arena.fill(7);
  link.far.process().thaw();

  // By the time that another get has finished, the cancelled bytes would have come.
  EXPECT_TRUE(same_bytes(contents(far), link.far_model));
  EXPECT_TRUE(link.matches_models());
  EXPECT_EQ(link.far.next_notice(moment), std::nullopt);
}

using CancelRace = WiredTest;

TEST_P(CancelRace, ADoneTransferTouchesNearMemoryNoMore) {
  Link link(GetParam(), {mib, 1});
  link.fill(1);
  const Selection sparse = tensor_at(0, {mib / 32}, DType::complex128, {32});
  const View near = link.near.view(sparse);
  const View far = link.open(sparse);
  const Bytes poison(mib, 0x5c);
  const Bytes selected = reference_of(sparse).gather(link.far_model);
  for (int round = 0; round < 6; ++round) {
    const Transfer get = link.near.context.copy(near, far);
    std::this_thread::sleep_for(round * 150us);
    const bool won = get.cancel(patience);
    link.near.arena.set(poison.front());
    EXPECT_TRUE(won ? fails_with<Cancelled>(get) : succeeds(get));
    ASSERT_TRUE(same_bytes(contents(far), selected));
    ASSERT_TRUE(same_bytes(link.near.arena.read(), poison)) << "round " << round;
  }
}

INSTANTIATE_WIRED(Host, CancelRace, host_wirings());
INSTANTIATE_WIRED(Gpu, CancelRace, gpu_wirings());

}  // namespace
}  // namespace peerlane::test
