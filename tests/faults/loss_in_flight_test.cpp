// A peer freezes, is cut off or dies with transfers under way, and comes back.

#include <future>
#include <set>
#include <thread>

#include "support/connections.hpp"
#include "support/footprint.hpp"
#include "support/link.hpp"

namespace peerlane::test {
namespace {

/// More transfers than a peer has links, so that some wait their turn.
constexpr std::int64_t row_count = 8;
constexpr std::int64_t row_bytes = 64 * kib;
constexpr ArenaSize arena_size{row_count * row_bytes, 1};
/// Runs this short are not read without the owner's help.
const Selection rows = tensor_at(0, {row_count, 64, 512}, DType::uint8, {row_bytes, 1024, 1});

/// Longer than a test waits, so that whatever is noticed was not inferred from silence.
const Options patient{.peer_timeout = 10 * patience, .threads = 2};
constexpr Seconds short_timeout = 700ms;

Direction direction_of(std::int64_t row) { return directions.at(row % 2); }

/// Whether a get and a put both succeed, and move the right bytes.
testing::AssertionResult works(Link& link, const View& far) {
  link.fill(3);
  for (const std::int64_t row : {0, 1}) {
    const Selection one = rows.select(0, row);
    if (auto result = succeeds(link.copy(direction_of(row), link.near.view(one), far.select(0, row)));
        !result)
      return result;
    link.expect_copied(direction_of(row), one, one);
  }
  return link.matches_models();
}

/// On these wirings the owner's threads take part, so freezing it stops transfers half way.
class FaultInFlight : public WiredTest {
 protected:
  void SetUp() override {
    WiredTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    link_.emplace(GetParam(), arena_size, patient);
    token_ = link().far.share(rows);
    far_.emplace(open());
    ASSERT_TRUE(works(link(), *far_));
  }

  Link& link() { return *link_; }
  Context& context() { return link_->near.context; }
  Process& owner() { return link_->far.process(); }
  View open() { return context().open(token_, patience); }
  const View& far() const { return *far_; }

  /// A get or a put of each row, with a notice.
  std::vector<Transfer> stall() {
    link().fill(1);
    const View near = link().near.view(rows);
    owner().freeze();
    std::vector<Transfer> transfers;
    transfers.reserve(row_count);
    for (std::int64_t row = 0; row < row_count; ++row) {
      transfers.push_back(link().copy(direction_of(row), near.select(0, row), far().select(0, row),
                                      {.notice = std::to_string(row)}));
    }
    EXPECT_TRUE(stays_pending(transfers.front()));
    return transfers;
  }

  void expect_row_copied(std::int64_t row) {
    link().expect_copied(direction_of(row), rows.select(0, row), rows.select(0, row));
  }

 private:
  std::optional<Link> link_;
  std::string token_;
  std::optional<View> far_;
};

TEST_P(FaultInFlight, OtherPeersCarryOnAndAThawedOneCatchesUp) {
  FarSite bystander(Place::other_process, GetParam().far, GetParam().narrow(patient), arena_size);
  bystander.fill(7);
  const Arena spare(context(), GetParam().near, arena_size);
  const View landing = spare.register_with(context(), rows);
  const std::vector<Transfer> stalled = stall();

  ASSERT_TRUE(succeeds(context().copy(landing, context().open(bystander.share(rows), patience))));
  const Bytes expected = reference_of(rows).gather(bystander.read());
  EXPECT_TRUE(same_bytes(bystander.fetch(landing.share()), expected));

  owner().thaw();
  std::set<std::string> notices;
  for (std::int64_t row = 0; row < row_count; ++row) {
    EXPECT_TRUE(succeeds(stalled[row]));
    expect_row_copied(row);
    notices.insert(link().far.next_notice(patience).value());
  }
  EXPECT_TRUE(link().matches_models());
  EXPECT_EQ(std::ssize(notices), row_count);
  EXPECT_EQ(link().far.next_notice(0s), std::nullopt);
}

TEST_P(FaultInFlight, OneThatWaitsItsTurnIsCancelledWithoutThePeer) {
  // Or a link that is still being made would see to it.
  for (int round = 0; round < 2; ++round) {
    const std::vector<Transfer> warming = stall();
    owner().thaw();
    for (const Transfer& transfer : warming) ASSERT_TRUE(succeeds(transfer));
  }
  const std::vector<Transfer> stalled = stall();
  for (const std::int64_t row : {row_count - 1, row_count - 2}) EXPECT_TRUE(stalled[row].cancel(patience));
  owner().thaw();
  for (std::int64_t row = 0; row < row_count - 2; ++row) {
    EXPECT_TRUE(succeeds(stalled[row]));
    expect_row_copied(row);
  }
  EXPECT_TRUE(link().matches_models());
}

TEST_P(FaultInFlight, AResetFailsThemAllAndTheSameTokenOpensAgain) {
  const std::vector<Transfer> stalled = stall();
  reset_all_connections();
  for (const Transfer& transfer : stalled) EXPECT_TRUE(fails_with<PeerLost>(transfer));
  expect_lost(context(), *far().peer());

  owner().thaw();
  EXPECT_EQ(link().far.next_notice(patience), std::nullopt) << "its first event must be the loss";
  const View again = open();
  EXPECT_TRUE(fails_with<PeerLost>(context().copy(link().near.view(rows), far())));
  EXPECT_TRUE(succeeds(context().copy(link().near.view(rows.select(0, 0)), again.select(0, 0))));
  EXPECT_TRUE(same_bytes(contents(link().near.view(rows.select(0, 0))),
                         reference_of(rows.select(0, 0)).gather(link().far_model)));
}

TEST_P(FaultInFlight, ClosingDoesNotWaitForTheFrozenPeer) {
  const std::vector<Transfer> stalled = stall();
  context().close(patience);
  for (const Transfer& transfer : stalled) EXPECT_TRUE(fails_with<Cancelled>(transfer));
}

INSTANTIATE_WIRED(Host, FaultInFlight, std::vector<Wiring>{{Path::shm}, {Path::network}});
INSTANTIATE_WIRED(Gpu, FaultInFlight,
                  std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu_pool},
                                      {Path::shm, Memory::gpu, Memory::gpu},
                                      {Path::network, Memory::gpu, Memory::gpu}});

using FaultAndReturn = WiredTest;

TEST_P(FaultAndReturn, ARestartedPeerIsANewOneAndNothingOfTheOldIsLeft) {
  const auto outlive_some = [](int lives) {
    Site survivor(GetParam().near, GetParam().narrow(patient), arena_size);
    const std::string own_token = survivor.view(rows).share();
    const Bytes own_bytes = reference_of(rows).gather(survivor.arena.fill(9));
    std::vector<std::string> old_tokens;
    for (int life = 0; life < lives; ++life) {
      FarSite worker(Place::fresh_process, GetParam().far, GetParam().narrow(patient), arena_size);
      worker.fill(life);
      EXPECT_TRUE(same_bytes(worker.fetch(own_token), own_bytes));
      // Each life numbers its shares alike.
      for (const std::string& token : old_tokens)
        EXPECT_TRUE(throws<PeerLost>([&] { survivor.context.open(token, patience); }));
      const View far = survivor.context.open(old_tokens.emplace_back(worker.share(rows)), patience);
      EXPECT_TRUE(same_bytes(contents(far), reference_of(rows).gather(worker.read())));
      worker.process().kill();
      expect_lost(survivor.context, *far.peer());
    }
  };
  outlive_some(1);  // Makes whatever the process keeps for life.
  const Footprint before(Footprint::Threads::counted);
  outlive_some(3);
  EXPECT_TRUE(before.is_regained());
}

TEST_P(FaultAndReturn, AThawedPeerFindsThatItWasGivenUpAndOpensAgain) {
  Site owner(GetParam().far, GetParam().narrow({.peer_timeout = short_timeout}), arena_size);
  FarSite sleeper(Place::other_process, GetParam().near, GetParam().narrow(patient), arena_size);
  const Bytes expected = reference_of(rows).gather(owner.arena.fill(1));
  const std::string token = owner.view(rows).share();
  sleeper.call(
      [](Site& site, const std::string& share) {
        site.kept =
            std::make_shared<Plan>(site.context.plan(site.view(rows), site.context.open(share, patience)));
      },
      token);
  sleeper.process().freeze();
  const std::optional<Event> event = owner.context.next_event(patience);
  ASSERT_TRUE(event && event->kind == Event::Kind::lost);
  sleeper.process().thaw();
  // The share stands, so `Revoked` would mislead.
  EXPECT_TRUE(sleeper.call([](Site& site) -> bool {
    const Transfer get = std::any_cast<std::shared_ptr<Plan>>(site.kept)->start();
    return fails_with<PeerLost>(get) && site.context.next_event(patience);
  }));
  EXPECT_TRUE(same_bytes(sleeper.fetch(token), expected));
}

INSTANTIATE_WIRED(Host, FaultAndReturn, between_processes(host_wirings()));
INSTANTIATE_WIRED(Gpu, FaultAndReturn, between_processes(gpu_wirings()));

using FaultFree = WiredTest;

TEST_P(FaultFree, APeerThatIsMerelyBusyIsNotLost) {
  // One thread to copy, which the far side keeps at work of its own while its caller never pauses either.
  Link link(GetParam(), arena_size, {.peer_timeout = short_timeout, .threads = 1});
  const View far = link.open(rows);
  const View near = link.near.view(rows);
  auto toil = std::async(std::launch::async, [&] {
    link.far.call([](Site& site) {
      const View scratch = site.context.allocate({2, 4 * mib, 2}, DType::uint8).select(2, 0);
      for (const auto end = std::chrono::steady_clock::now() + 2 * short_timeout;
           std::chrono::steady_clock::now() < end;) {
        const Transfer copy = site.context.copy(scratch.select(0, 0), scratch.select(0, 1));
        while (!copy.done()) std::this_thread::yield();
      }
    });
  });
  while (toil.wait_for(moment) != std::future_status::ready)
    ASSERT_TRUE(succeeds(link.near.context.copy(near, far)));
  toil.get();
  EXPECT_TRUE(works(link, far));
  EXPECT_FALSE(link.near.context.next_event(0s));
}

INSTANTIATE_WIRED(Host, FaultFree, std::vector<Wiring>{{Path::network}});

}  // namespace
}  // namespace peerlane::test
