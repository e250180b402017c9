// Messages to and from a peer that dies, freezes or closes.

#include <future>
#include <thread>

#include "support/conversation.hpp"

namespace peerlane::test {
namespace {

class MessageLoss : public ConversationTest {
 protected:
  /// A receive, a large send, and a send that the window holds back.
  std::vector<Posted> leave_waiting() {
    std::vector<Posted> waiting{near().recv(slot(0)), near().send(slot(1, large), {.tag = 1})};
    for (std::int64_t sent = 0; sent < window; sent += eager_limit) near().send(slot(2, eager_limit));
    waiting.push_back(near().send(slot(2, eager_limit)));
    return waiting;
  }

  void expect_lost(const std::vector<Posted>& waiting) {
    for (const Posted& transfer : waiting) EXPECT_TRUE(fails_with<PeerLost>(transfer)) << transfer.index();
    EXPECT_TRUE(fails_with<PeerLost>(near().send(slot(0, small), {.tag = 2})));
    EXPECT_TRUE(fails_with<PeerLost>(near().send(slot(0, large), {.tag = 2})));
    EXPECT_TRUE(fails_with<PeerLost>(near().recv(slot(0))));
    EXPECT_TRUE(fails_with<PeerLost>(near().notify("anybody?")));
    EXPECT_TRUE(near().matches_model());
  }

  void wait_for_loss() {
    const std::optional<Event> event = near().context().next_event(patience);
    ASSERT_TRUE(event && event->kind == Event::Kind::lost);
  }

  void expect_received(Party& party, const Selection& message) {
    EXPECT_TRUE(succeeds(party.recv(message)));
    party.expect(message, far().bytes(message));
    EXPECT_TRUE(party.matches_model());
  }
};

using MessageClose = MessageLoss;

TEST_P(MessageClose, OfThePeerFailsWhatWaits) {
  const std::vector<Posted> waiting = leave_waiting();
  far().close();
  expect_lost(waiting);
}

TEST_P(MessageClose, CancelsWhatWaitsAndFailsThePeers) {
  const Posted far_receive = far().recv(slot(0), {.tag = 5});
  const Posted far_send = far().send(slot(1, large), {.tag = 5});
  const std::vector<Posted> waiting = leave_waiting();
  const View view = near().view(slot(0, small));
  near().close();
  for (const Posted& transfer : waiting) {
    EXPECT_TRUE(transfer.done());
    EXPECT_TRUE(fails_with<Cancelled>(transfer));
  }
  EXPECT_TRUE(fails_with<PeerLost>(far_receive));
  EXPECT_TRUE(fails_with<PeerLost>(far_send));
  EXPECT_THROW(near().peer().send(view), Error);
  EXPECT_THROW(near().peer().recv(view), Error);
  EXPECT_THROW(near().peer().notify("late"), Error);
  EXPECT_THROW(near().peer().flush(patience), Error);
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageClose, LeavesTheSendsThatWereDoneToBeReceived) {
  for (const std::int64_t index : {0, 1}) ASSERT_TRUE(succeeds(far().send(slot(index, eager_limit))));
  far().close();
  wait_for_loss();
  for (const std::int64_t index : {0, 1}) expect_received(near(), slot(index, eager_limit));
  expect_lost({});
}

TEST_P(MessageClose, OfARegionEndsOrWaitsForItsMessages) {
  const Region region = near().site().site().region(slot(0, large));
  const std::vector<Transfer> transfers{near().peer().recv(region), near().peer().send(region)};
  const bool closed = !throws<StillInUse>([&] { region.close(moment); });
  for (const Transfer& transfer : transfers) transfer.cancel(closed ? 0s : patience);
  far().send(slot(0, small));
  const Posted received = far().recv(slot(1));
  region.close(patience);
  Conversation::catch_up(far(), near());
  received.cancel();
  EXPECT_TRUE(both().matches_models());
}

INSTANTIATE_WIRED(Host, MessageClose, host_message_wirings());
INSTANTIATE_WIRED(Gpu, MessageClose, gpu_message_wirings());

using MessageDeath = MessageLoss;

TEST_P(MessageDeath, FailsWhatWaitsAndLeavesTheSmallMessagesThatCame) {
  // Longer than the test waits: death must be noticed, not inferred from silence.
  begin(mib, {.peer_timeout = 10 * patience});
  std::vector<Posted> waiting = leave_waiting();
  auto flushing = std::async(std::launch::async, [&] { near().peer().flush(patience); });
  ASSERT_TRUE(succeeds(far().send(slot(5, small), {.tag = 3})));
  far().send(slot(6, large), {.tag = 3});
  Conversation::catch_up(far(), near());
  far().site().process().kill();
  EXPECT_TRUE(throws<PeerLost>([&] { flushing.get(); }));
  wait_for_loss();
  EXPECT_TRUE(throws<PeerLost>([&] { near().peer().flush(patience); }));

  EXPECT_TRUE(succeeds(near().recv(slot(5), {.tag = 3})));
  near().expect(slot(5), far().bytes(slot(5, small)));
  waiting.push_back(near().recv(slot(6), {.tag = 3}));
  expect_lost(waiting);
}

TEST_P(MessageDeath, AMessageOutlivesASenderThatWasNeverAccepted) {
  Party listener(Place::this_process, GetParam().near, GetParam().narrow(), mib, 3);
  far().connect(listener);
  ASSERT_TRUE(succeeds(far().send(slot(0, small))));
  far().site().call(
      [](Site& site, const std::string& address) { site.context.connect(address).flush(patience); },
      listener.site().address());
  far().site().process().kill();
  listener.context().next_event(patience);
  listener.accept();
  expect_received(listener, slot(0, small));
  EXPECT_TRUE(fails_with<PeerLost>(listener.recv(slot(0))));
}

INSTANTIATE_WIRED(Host, MessageDeath, std::vector<Wiring>{{Path::shm}, {Path::network}});
INSTANTIATE_WIRED(Gpu, MessageDeath, std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu}});

using MessageSilence = MessageLoss;

TEST_P(MessageSilence, MessagesWaitForALivePeerButNotForAFrozenOne) {
  constexpr Seconds peer_timeout = 700ms;
  begin(mib, {.peer_timeout = peer_timeout});
  const std::vector<Posted> waiting = leave_waiting();
  std::this_thread::sleep_for(1.5 * peer_timeout);
  for (const Posted& transfer : waiting) EXPECT_FALSE(transfer.done()) << transfer.index();
  far().site().process().freeze();
  EXPECT_TRUE(fails_with<PeerLost>(waiting.front()));
  // The peer might still wake and read the large one, which therefore need not be done before it has gone.
  far().site().process().kill();
  expect_lost(waiting);
}

TEST_P(MessageSilence, FlushWaitsUntilAFrozenPeerHasTheNotice) {
  far().site().process().freeze();
  near().notify("wake up");
  EXPECT_TRUE(throws<Timeout>([&] { near().peer().flush(moment); }));
  far().site().process().thaw();
  near().peer().flush(patience);
  EXPECT_EQ(far().site().next_notice(0s), "wake up");
}

INSTANTIATE_WIRED(Host, MessageSilence, std::vector<Wiring>{{Path::shm}, {Path::network}});

/// On this lane the sender's threads take part, so freezing it stops a message half way.
class MessageInFlight : public MessageLoss {
 protected:
  std::pair<Posted, Posted> stall() {
    const Posted sent = far().send(slot(0, large));
    Conversation::catch_up(far(), near());
    far().site().process().freeze();
    const Posted received = near().recv(slot(0));
    EXPECT_TRUE(stays_pending(received));
    return {sent, received};
  }
};

TEST_P(MessageInFlight, ACancelledReceiveWritesNoMoreAndFailsItsSend) {
  const auto [sent, received] = stall();
  EXPECT_TRUE(received.cancel());
  far().site().process().thaw();
  EXPECT_TRUE(fails(sent));
  EXPECT_TRUE(both().delivers(far(), near(), slot(1, large), slot(1)));
}

TEST_P(MessageInFlight, AKilledSenderFailsTheReceive) {
  const auto [sent, received] = stall();
  far().site().process().kill();
  EXPECT_TRUE(fails_with<PeerLost>(received));
}

INSTANTIATE_WIRED(Host, MessageInFlight, std::vector<Wiring>{{Path::network}});
INSTANTIATE_WIRED(Gpu, MessageInFlight, std::vector<Wiring>{{Path::network, Memory::gpu, Memory::gpu}});

}  // namespace
}  // namespace peerlane::test
