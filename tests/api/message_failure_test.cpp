// Messages that are refused, do not fit, are cancelled or follow a failure. The tag must work afterwards.

#include <stdexcept>
#include <thread>

#include "support/conversation.hpp"

namespace peerlane::test {
namespace {

using std::invalid_argument;

class MessageFailure : public ConversationTest {
 protected:
  /// Whether tag 0 has no send or receive left over, and no byte has changed that should not have.
  testing::AssertionResult tag_is_clean() {
    return both().delivers(far(), near(), bytes_at(8 * ++checks_, 77), slot(11));
  }

  /// A receive that nothing meets until `open`, for other transfers to follow.
  static Posted gate(Party& party) { return party.recv(bytes_at(0, 0), {.tag = 9}); }
  void open(Party& party) { (&party == &near() ? far() : near()).send(bytes_at(0, 0), {.tag = 9}); }

 private:
  std::int64_t checks_ = 0;
};

TEST_P(MessageFailure, BadArgumentsAreRefusedAndTakeNoPlaceInTheQueue) {
  const Peer& peer = near().peer();
  const View view = near().view(tensor_at(64, {8, 16}));
  const View far_view = near().context().open(far().site().share(slot(0, small)), patience);
  Tensor tensor = near().site().site().arena.tensors(slot(0, small)).front();

  EXPECT_TRUE(throws<invalid_argument>([&] { peer.send(view, {.tag = -1}); }, {"tag"}));
  EXPECT_TRUE(throws<invalid_argument>([&] { peer.recv(view, {.tag = -1}); }, {"tag"}));
  EXPECT_TRUE(throws<invalid_argument>([&] { peer.send(far_view); }, {"far"}));
  EXPECT_TRUE(throws<invalid_argument>([&] { peer.recv(far_view); }, {"far"}));
  EXPECT_TRUE(throws<invalid_argument>([&] { peer.recv(view.take(0, {1, 5, 1})); }));
  EXPECT_TRUE(throws<invalid_argument>(
      [&] { peer.recv(Tensor{.data = tensor.data, .shape = {8}, .strides = {0}}); }));
  EXPECT_TRUE(throws<invalid_argument>([&] { peer.send(Tensor{.shape = {8}}); }));
  EXPECT_TRUE(throws<invalid_argument>([&] { peer.send(Tensor{.data = tensor.data, .shape = {-8}}); }));
  tensor.read_only = true;
  EXPECT_TRUE(throws<invalid_argument>([&] { peer.recv(tensor); }, {"read-only"}));
  EXPECT_TRUE(
      throws<invalid_argument>([&] { peer.recv(near().context().register_memory(tensor)); }, {"read-only"}));

  const Region closed = near().site().site().region(slot(0, small));
  closed.close();
  EXPECT_TRUE(throws<Revoked>([&] { peer.recv(closed).wait(patience); }));
  EXPECT_TRUE(tag_is_clean());
  EXPECT_TRUE(both().delivers(near(), far(), slot(1, 99), slot(1)));
}

TEST_P(MessageFailure, AMessageMayBeReadOnlyAndRepeatItsBytes) {
  for (const std::int64_t rows : {2, 100}) {
    const Selection repeated = tensor_at(64 + rows, {rows, small}, DType::uint8, {0, 1});
    Tensor tensor = near().site().site().arena.tensors(repeated).front();
    tensor.read_only = true;
    const Transfer sent = near().peer().send(tensor);
    ASSERT_TRUE(succeeds(far().recv(bytes_at(64, rows * small))));
    ASSERT_TRUE(succeeds(sent));
    far().expect(bytes_at(64, rows * small), near().bytes(repeated));
  }
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageFailure, ALargeMessageThatDoesNotFitFailsBothSides) {
  for (const std::int64_t room : {large - 1, small, std::int64_t{0}}) {
    const Posted early = near().recv(slot(0, room));
    const Posted first = far().send(slot(0, large));
    const Posted second = far().send(slot(0, large));
    Conversation::catch_up(far(), near());
    for (const Posted& transfer : {early, first, near().recv(slot(0, room)), second}) {
      EXPECT_TRUE(fails_with<Error>(transfer));
    }
    ASSERT_TRUE(tag_is_clean());
  }
}

TEST_P(MessageFailure, ASmallMessageThatDoesNotFitIsDropped) {
  const CapturedLog log;
  const Posted sent = far().send(slot(0, 999));
  ASSERT_TRUE(succeeds(sent));
  EXPECT_TRUE(fails_with<Error>(near().recv(slot(0, 998)), {"999", "998"}));
  EXPECT_TRUE(tag_is_clean());
  EXPECT_TRUE(succeeds(sent));

  // The sender hears of it from its next flush, once.
  ASSERT_TRUE(succeeds(near().send(slot(0, 999))));
  ASSERT_TRUE(fails(far().recv(slot(0, 998))));
  EXPECT_TRUE(throws<Error>([&] { near().peer().flush(patience); }, {"999", "998"}));
  EXPECT_NO_THROW(near().peer().flush(patience));
  EXPECT_GE(log.count("dropped"), 1);

  // Dropped messages give their room back.
  for (std::int64_t index = 0; index < 2 * window / eager_limit; ++index) {
    const Posted early = near().recv(slot(0, small));
    far().send(slot(0, eager_limit));
    ASSERT_TRUE(fails_with<Error>(early));
  }
  EXPECT_TRUE(succeeds(far().send(slot(0, eager_limit), {.tag = 1})));
  EXPECT_TRUE(tag_is_clean());
}

TEST_P(MessageFailure, ACancelledReceiveVanishes) {
  const Posted first = near().recv(slot(0));
  const Posted cancelled = near().recv(slot(1));
  const Posted third = near().recv(slot(2));
  EXPECT_TRUE(cancelled.cancel());
  EXPECT_TRUE(fails_with<Cancelled>(cancelled));
  far().send(slot(0, small));
  far().send(slot(1, large));
  ASSERT_TRUE(succeeds(first));
  ASSERT_TRUE(succeeds(third));
  EXPECT_FALSE(first.cancel());
  near().expect(slot(0), far().bytes(slot(0, small)));
  near().expect(slot(2), far().bytes(slot(1, large)));
  EXPECT_TRUE(tag_is_clean());
}

TEST_P(MessageFailure, ACancelledLargeSendVanishes) {
  const Posted sent = far().send(slot(0, large));
  Conversation::catch_up(far(), near());
  EXPECT_TRUE(sent.cancel());
  EXPECT_TRUE(fails_with<Cancelled>(sent));
  EXPECT_TRUE(tag_is_clean());
}

TEST_P(MessageFailure, OnlySendsThatTheWindowHoldsBackCanBeCancelled) {
  std::vector<Posted> sends;
  while (std::ssize(sends) < 2 * window / eager_limit)
    sends.push_back(far().send(bytes_at(std::ssize(sends), eager_limit)));
  ASSERT_TRUE(succeeds(sends.front()));
  std::vector<bool> cancelled(sends.size());
  for (std::size_t index = sends.size(); index-- > 0;) cancelled[index] = sends[index].cancel();
  EXPECT_FALSE(cancelled.front());
  EXPECT_TRUE(cancelled.back());
  for (std::int64_t index = 0; index < std::ssize(sends); ++index) {
    if (cancelled[index]) continue;
    ASSERT_TRUE(succeeds(near().recv(slot(index))));
    near().expect(slot(index), far().bytes(bytes_at(index, eager_limit)));
  }
  EXPECT_TRUE(tag_is_clean());
}

TEST_P(MessageFailure, ACancelThatRacesTheMatchNeverLetsWrongBytesSucceed) {
  for (std::int64_t round = 0; round < 24; ++round) {
    const How how{.tag = 100 + round};
    const Selection message = bytes_at(round, large);
    const bool cancels_send = round % 2 == 0;
    const bool send_first = round % 4 < 2;
    std::optional<Posted> sent;
    if (send_first) sent = far().send(message, how);
    const Posted received = near().recv(slot(0, large), how);
    if (!sent) sent = far().send(message, how);
    std::this_thread::sleep_for(round / 4 * 100us);
    (cancels_send ? *sent : received).cancel();
    (cancels_send ? received : *sent).cancel();
    if (succeeds(received)) {
      ASSERT_TRUE(same_bytes(contents(near().view(slot(0, large))), far().bytes(message))) << round;
    } else {
      ASSERT_TRUE(fails(*sent)) << "the send of a message that was not received, in round " << round;
    }
  }
  EXPECT_TRUE(both().delivers(far(), near(), slot(1, large), slot(0, large)));
}

TEST_P(MessageFailure, ASendThatWaitsKeepsItsPlaceAndTakesItsBytesLate) {
  for (const std::int64_t size : {small, large}) {
    // The far side passes on what it has yet to receive.
    const Posted incoming = far().recv(slot(0, size), {.tag = 1});
    const Posted waiting = far().send(slot(0, size), {.after = incoming.index()});
    far().send(slot(1, 8));
    const Posted first = near().recv(slot(2));
    const Posted second = near().recv(slot(3));
    EXPECT_TRUE(stays_pending(first));
    near().send(bytes_at(size, size), {.tag = 1});
    for (const Posted& transfer : {first, second, waiting}) ASSERT_TRUE(succeeds(transfer));
    far().expect(slot(0), near().bytes(bytes_at(size, size)));
    near().expect(slot(2), far().bytes(slot(0, size)));
    near().expect(slot(3), far().bytes(slot(1, 8)));
    ASSERT_TRUE(both().matches_models());
  }
}

TEST_P(MessageFailure, AReceiveThatWaitsKeepsItsPlaceAndWritesNothingYet) {
  for (const std::int64_t size : {small, large}) {
    const Posted waiting = near().recv(slot(0), {.after = gate(near()).index()});
    const Posted next = near().recv(slot(1));
    far().send(bytes_at(size, size));
    far().send(bytes_at(0, 0));
    EXPECT_TRUE(stays_pending(waiting));
    EXPECT_TRUE(near().matches_model());
    open(near());
    ASSERT_TRUE(succeeds(waiting));
    ASSERT_TRUE(succeeds(next));
    near().expect(slot(0), far().bytes(bytes_at(size, size)));
    ASSERT_TRUE(tag_is_clean());
  }
}

TEST_P(MessageFailure, ASendBehindAFailureFailsItsReceiveToo) {
  for (const std::int64_t size : {small, large}) {
    const Posted before = gate(far());
    const Posted waiting = far().send(slot(0, size), {.after = before.index()});
    const Posted early = near().recv(slot(0));
    before.cancel();
    const Posted late = far().send(slot(0, size), {.after = before.index()});
    EXPECT_TRUE(fails(early));
    EXPECT_TRUE(fails(near().recv(slot(0))));
    EXPECT_TRUE(fails_with<Cancelled>(waiting));
    EXPECT_TRUE(fails_with<Cancelled>(late));
    ASSERT_TRUE(tag_is_clean());
  }
}

TEST_P(MessageFailure, AReceiveBehindAFailureFailsAndWritesNothing) {
  for (const std::int64_t size : {small, large}) {
    const Posted before = gate(near());
    const Posted waiting = near().recv(slot(0), {.tag = size, .after = before.index()});
    far().send(slot(0, size), {.tag = size});
    Conversation::catch_up(far(), near());
    before.cancel();
    EXPECT_TRUE(fails_with<Cancelled>(waiting));
  }
  EXPECT_TRUE(tag_is_clean());
}

TEST_P(MessageFailure, WhatIsCancelledWhileItWaitsVanishes) {
  for (const std::int64_t size : {small, large}) {
    const Posted near_gate = gate(near());
    const Posted far_gate = gate(far());
    EXPECT_TRUE(far().send(slot(0, size), {.after = far_gate.index()}).cancel());
    Conversation::catch_up(far(), near());
    EXPECT_TRUE(near().recv(slot(0), {.after = near_gate.index()}).cancel());
    open(near());
    open(far());
    ASSERT_TRUE(succeeds(near_gate) && succeeds(far_gate));
    ASSERT_TRUE(tag_is_clean());
  }
}

INSTANTIATE_WIRED(Host, MessageFailure, host_message_wirings());
INSTANTIATE_WIRED(Gpu, MessageFailure, gpu_message_wirings());

}  // namespace
}  // namespace peerlane::test
