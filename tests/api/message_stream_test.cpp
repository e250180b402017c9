// Messages as work on a CUDA stream.

#include "support/conversation.hpp"

namespace peerlane::test {
namespace {

constexpr How on_stream{.on_stream = true};

class MessageStream : public ConversationTest {
 protected:
  /// Does what happens only once, since a real GPU may hold that up while a stream waits.
  void SetUp() override {
    ConversationTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    for (Party* party : {&near(), &far()}) {
      party->set_aside();
      party->queue_slow_restore();
      ASSERT_TRUE(party->stream_finishes());
    }
  }

  /// Sets both sides' bytes aside, runs `post` between their return and their next leaving, and waits.
  void between_other_work(const std::function<std::vector<Posted>()>& post) {
    for (Party* party : {&near(), &far()}) party->set_aside();
    for (Party* party : {&near(), &far()}) party->queue_slow_restore();
    const std::vector<Posted> transfers = post();
    for (Party* party : {&near(), &far()}) party->queue_set_aside();
    for (const Posted& transfer : transfers) ASSERT_TRUE(succeeds(transfer)) << transfer.index();
    for (Party* party : {&near(), &far()}) EXPECT_TRUE(party->restore());
  }
};

TEST_P(MessageStream, BothSidesMaySendFirstOnOneStreamEach) {
  for (const std::int64_t size : {small, eager_limit, 400 * kib}) {
    const Selection outgoing = bytes_at(64 + size % 13, size);
    const Selection incoming = bytes_at(512 * kib, size);
    ASSERT_NO_FATAL_FAILURE(between_other_work([&] {
      return std::vector{near().send(outgoing, on_stream), far().send(outgoing, on_stream),
                         near().recv(incoming, on_stream), far().recv(incoming, on_stream)};
    }));
    near().expect(incoming, far().bytes(outgoing));
    far().expect(incoming, near().bytes(outgoing));
    ASSERT_TRUE(both().matches_models()) << size;
  }
}

TEST_P(MessageStream, ARallyIsQueuedAtOnceAndPassesOnWhatCame) {
  for (const std::int64_t size : {small, large}) {
    const auto place = [&](std::int64_t index) { return slot(index, size); };
    ASSERT_NO_FATAL_FAILURE(between_other_work([&] {
      std::vector<Posted> transfers;
      for (std::int64_t round = 0; round < 8; ++round) {
        transfers.insert(transfers.end(),
                         {near().send(place(round), on_stream), far().recv(place(round), on_stream),
                          far().send(place(round), on_stream), near().recv(place(round + 1), on_stream)});
        far().expect(place(round), near().bytes(place(round)));
        near().expect(place(round + 1), far().bytes(place(round)));
      }
      return transfers;
    }));
    ASSERT_TRUE(both().matches_models()) << size;
  }
}

TEST_P(MessageStream, ASendersStreamDoesNotWaitForTheReceiver) {
  for (const std::int64_t size : {small, large}) {
    const Posted sent = far().send(slot(0, size), on_stream);
    far().queue_set_aside();
    ASSERT_TRUE(far().stream_finishes());
    EXPECT_FALSE(sent.done());
    ASSERT_TRUE(succeeds(near().recv(slot(1))));
    EXPECT_TRUE(succeeds(sent));
    EXPECT_TRUE(far().restore());
    near().expect(slot(1), far().bytes(slot(0, size)));
    ASSERT_TRUE(both().matches_models());
  }
}

TEST_P(MessageStream, NoCallWaitsForAHeldStreamAndLaterSendsDoNotOvertake) {
  far().hold();
  const Posted held = far().send(slot(0, large), on_stream);
  const Posted notice = far().notify("after the send", on_stream);
  far().send(slot(1, small));
  const Posted first = near().recv(slot(0));
  const Posted second = near().recv(slot(1));
  EXPECT_TRUE(stays_pending(first));
  EXPECT_EQ(near().site().next_notice(0s), std::nullopt);
  far().release();
  for (const Posted& transfer : {first, second, held, notice}) ASSERT_TRUE(succeeds(transfer));
  EXPECT_EQ(near().site().next_notice(patience), "after the send");
  near().expect(slot(0), far().bytes(slot(0, large)));
  near().expect(slot(1), far().bytes(slot(1, small)));
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageStream, ACancelledReceiveReleasesItsStreamAndVanishes) {
  const Posted received = near().recv(slot(0), on_stream);
  EXPECT_TRUE(near().stream_stays_busy());
  EXPECT_TRUE(received.cancel());
  ASSERT_TRUE(near().stream_finishes());
  EXPECT_TRUE(both().delivers(far(), near(), slot(1, large), slot(1), on_stream));
}

TEST_P(MessageStream, ACancelledSendVanishes) {
  for (const std::int64_t size : {small, large}) {
    const Posted sent = far().send(slot(0, size), on_stream);
    ASSERT_TRUE(far().stream_finishes());
    EXPECT_TRUE(sent.cancel());
    ASSERT_TRUE(both().delivers(far(), near(), slot(1, size + 1), slot(1), on_stream));
  }
}

TEST_P(MessageStream, AMessageThatDoesNotFitFailsBothSidesAndReleasesTheirStreams) {
  for (const std::int64_t size : {small, large}) {
    const Posted sent = far().send(slot(0, size), on_stream);
    EXPECT_TRUE(fails_with<Error>(near().recv(slot(0, size - 1), on_stream)));
    EXPECT_TRUE(fails_with<Error>(sent));
    ASSERT_TRUE(near().stream_finishes() && far().stream_finishes());
    ASSERT_TRUE(both().delivers(far(), near(), slot(1, size), slot(1), on_stream));
  }
}

TEST_P(MessageStream, AFailedPredecessorFailsBothSidesAndReleasesTheirStreams) {
  const Posted before = far().recv(slot(5), {.tag = 9});
  const Posted sent = far().send(slot(0, large), {.on_stream = true, .after = before.index()});
  const Posted received = near().recv(slot(0), on_stream);
  EXPECT_TRUE(stays_pending(received));
  before.cancel();
  EXPECT_TRUE(fails_with<Cancelled>(sent));
  EXPECT_TRUE(fails(received));
  ASSERT_TRUE(near().stream_finishes() && far().stream_finishes());
  EXPECT_TRUE(both().delivers(far(), near(), slot(1, large), slot(1), on_stream));
}

TEST_P(MessageStream, TheLossOfThePeerReleasesTheStream) {
  const std::vector waiting{near().send(slot(0, large), on_stream), near().recv(slot(1), on_stream),
                            near().recv(slot(2), on_stream), near().send(slot(3, small), on_stream)};
  EXPECT_TRUE(stays_pending(waiting[1]));
  GetParam().place() == Place::this_process ? far().close() : far().site().process().kill();
  for (const Posted& transfer : waiting) EXPECT_TRUE(fails_with<PeerLost>(transfer)) << transfer.index();
  EXPECT_TRUE(fails_with<PeerLost>(near().recv(slot(1), on_stream)));
  ASSERT_TRUE(near().stream_finishes());
  EXPECT_TRUE(near().matches_model());
}

TEST_P(MessageStream, ClosingReleasesTheStream) {
  const std::vector waiting{near().recv(slot(0), on_stream), near().send(slot(1, large), on_stream)};
  near().close();
  for (const Posted& transfer : waiting) EXPECT_TRUE(fails_with<Cancelled>(transfer)) << transfer.index();
  ASSERT_TRUE(near().stream_finishes());
  EXPECT_TRUE(near().matches_model());
}

INSTANTIATE_WIRED(Gpu, MessageStream,
                  std::vector<Wiring>{{Path::two_contexts, Memory::gpu, Memory::gpu},
                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                      {Path::shm, Memory::gpu, Memory::gpu},
                                      {Path::network, Memory::gpu, Memory::gpu}});

using MessageDefaultStream = ConversationTest;

TEST_P(MessageDefaultStream, IsWaitedForWhenNoStreamIsGiven) {
  constexpr std::uint8_t computed = 0x42;
  for (const std::int64_t size : {small, large}) {
    gpu::Hold hold(nullptr);
    for (const std::int64_t index : {0, 1}) {
      gpu::queue_set(nullptr, near().site().site().arena.pointer(64 + index * slot_size), computed, size);
    }
    const Posted sent = near().send(slot(0, size));
    const Posted received = near().recv(slot(1));
    const Posted echo = far().recv(slot(0));
    far().send(slot(1, size));
    EXPECT_TRUE(stays_pending(echo));
    hold.release();
    for (const Posted& transfer : {sent, received, echo}) ASSERT_TRUE(succeeds(transfer));
    for (Party* party : {&near(), &far()}) party->expect(slot(0), Bytes(size, computed));
    near().expect(slot(1), far().bytes(slot(1, size)));
    ASSERT_TRUE(both().matches_models());
  }
}

INSTANTIATE_WIRED(Gpu, MessageDefaultStream, gpu_message_wirings());

}  // namespace
}  // namespace peerlane::test
