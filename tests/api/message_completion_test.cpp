// How the end of a message is heard of: notices, `flush`, `on_done` and the statistics.

#include <atomic>
#include <stdexcept>

#include "support/conversation.hpp"

namespace peerlane::test {
namespace {

using MessageCompletion = ConversationTest;

TEST_P(MessageCompletion, NoticesArriveOnceAndInOrder) {
  const std::vector<std::string> notices{"first", "", std::string(64 * kib, 'n'), std::string("a\0b", 3)};
  EXPECT_TRUE(throws<std::invalid_argument>([&] { near().notify(notices[2] + "n"); }));
  for (const std::string& notice : notices) far().notify(notice);
  for (const std::string& notice : notices) {
    const std::optional<Event> event = near().context().next_event(patience);
    ASSERT_TRUE(event);
    EXPECT_EQ(event->kind, Event::Kind::notice);
    EXPECT_EQ(event->peer, near().peer());
    EXPECT_TRUE(event->data == notice) << "of " << notice.size() << " bytes";
  }
  EXPECT_FALSE(near().context().next_event(moment));
  EXPECT_EQ(far().site().next_notice(0s), std::nullopt);
}

TEST_P(MessageCompletion, ANoticeFollowsItsTransfersAndIsNotSentIfTheyFail) {
  const Posted sent = near().send(slot(0, large));
  const Posted doomed = near().recv(slot(1));
  const Posted notice = near().notify("sent", {.after = sent.index()});
  const Posted orphan = near().notify("never", {.after = doomed.index()});
  EXPECT_TRUE(near().notify("withdrawn", {.after = sent.index()}).cancel());
  doomed.cancel();
  EXPECT_TRUE(fails_with<Cancelled>(orphan));
  EXPECT_EQ(far().site().next_notice(moment), std::nullopt);

  far().recv(slot(0));
  EXPECT_EQ(far().site().next_notice(patience), "sent");
  far().expect(slot(0), near().bytes(slot(0, large)));
  EXPECT_TRUE(both().matches_models());
  EXPECT_TRUE(succeeds(notice));
  near().peer().flush(patience);
  EXPECT_EQ(far().site().next_notice(0s), std::nullopt);
}

TEST_P(MessageCompletion, FlushWaitsForSendsAndWhatFollowsThem) {
  const View far_slot = near().context().open(far().site().share(slot(2)), patience);
  const Posted sent = near().send(slot(0, large));
  const Transfer put = near().context().copy(far_slot, near().view(slot(3)),
                                             {.notice = "put", .after = After{near().transfer(sent)}});
  for (const Seconds timeout : {Seconds(0), moment})
    EXPECT_TRUE(throws<Timeout>([&] { near().peer().flush(timeout); }));

  far().recv(slot(0));
  near().peer().flush(patience);
  EXPECT_TRUE(sent.done());
  EXPECT_TRUE(put.done());
  EXPECT_EQ(far().site().next_notice(0s), "put");
  far().expect(slot(0), near().bytes(slot(0, large)));
  far().expect(slot(2), near().bytes(slot(3)));
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageCompletion, FlushWaitsForNoReceiveAndReportsAFailedSendOnce) {
  near().recv(slot(0));
  near().send(slot(1, small), {.tag = 1});
  const Posted too_large = near().send(slot(1, large));
  far().recv(slot(1, small));
  EXPECT_TRUE(throws<Error>([&] { near().peer().flush(patience); }, {"does not fit"}));
  EXPECT_NO_THROW(near().peer().flush(patience));
  EXPECT_TRUE(too_large.done());
  EXPECT_TRUE(fails(too_large));
}

TEST_P(MessageCompletion, FlushWithNoTimeToWaitPolls) {
  near().send(slot(0, small));
  near().notify("polled");
  EXPECT_TRUE(eventually_stops_throwing<Timeout>([&] { near().peer().flush(0s); }));
  EXPECT_EQ(far().site().next_notice(0s), "polled");
}

// Nobody waits or polls here, so the library has to notice the message by itself.
TEST_P(MessageCompletion, OnDoneIsCalledOnceWhenTheTransferIsDone) {
  for (const std::int64_t size : {small, large}) {
    const auto calls = std::make_shared<std::atomic<int>>(0);
    const Transfer received = near().transfer(near().recv(slot(0)));
    received.on_done([calls, received] { *calls += received.done() ? 1 : 100; });
    EXPECT_EQ(*calls, 0);
    far().send(bytes_at(size, size));
    ASSERT_TRUE(eventually([&] { return *calls > 0; }));
    near().expect(slot(0), far().bytes(bytes_at(size, size)));
    EXPECT_TRUE(near().matches_model());
    received.on_done([calls] { ++*calls; });
    EXPECT_EQ(*calls, 2);
  }
}

TEST_P(MessageCompletion, OnDoneHearsOfFailureAndMayStartAnotherMessage) {
  const Transfer received = near().transfer(near().recv(slot(0)));
  received.on_done([received, peer = near().peer(), reply = near().view(slot(1, small))] {
    if (received.error()) peer.send(reply);
  });
  far().send(bytes_at(0, slot_size + 1));
  ASSERT_TRUE(succeeds(far().recv(slot(1))));
  far().expect(slot(1), near().bytes(slot(1, small)));
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageCompletion, TransfersThatWereDroppedFinish) {
  near().peer().recv(near().view(slot(0)));
  near().peer().send(near().view(slot(1, large)));
  ASSERT_TRUE(succeeds(far().recv(slot(1))));
  ASSERT_TRUE(succeeds(far().send(slot(0, large))));
  near().expect(slot(0), far().bytes(slot(0, large)));
  far().expect(slot(1), near().bytes(slot(1, large)));
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageCompletion, APlainTensorIsHeldUntilItsTransferIsDone) {
  const auto owned = [&](std::weak_ptr<void>& watcher, const Selection& selection) {
    Tensor tensor = near().site().site().arena.tensors(selection).front();
    watcher = tensor.owner = std::make_shared<std::shared_ptr<void>>(tensor.owner);
    return tensor;
  };
  std::array<std::weak_ptr<void>, 2> owners;
  const Transfer sent = near().peer().send(owned(owners[0], slot(0, large)));
  const Transfer received = near().peer().recv(owned(owners[1], slot(1)));
  EXPECT_FALSE(owners[0].expired() || owners[1].expired());
  far().recv(slot(0));
  far().send(slot(1, small));
  ASSERT_TRUE(succeeds(sent) && succeeds(received));
  EXPECT_TRUE(eventually([&] { return owners[0].expired() && owners[1].expired(); }));
}

TEST_P(MessageCompletion, EachSideCountsEachMessageOnce) {
  for (const std::int64_t size : {small, large}) {
    ASSERT_TRUE(both().delivers(far(), near(), slot(0, size), slot(0)));
    ASSERT_TRUE(both().delivers(near(), far(), slot(1, size + 1), slot(1)));
  }
  near().recv(slot(0)).cancel();
  const Stats stats = near().context().stats();
  for (const Tally& tally : {stats.total, stats.by_peer.at(near().peer().id())}) {
    EXPECT_EQ(tally.transfers, 4U);
    EXPECT_EQ(tally.bytes, 2U * (small + large + 1));
    EXPECT_EQ(tally.failures, 1U);
    EXPECT_EQ(tally.fallbacks, 0U);
  }
  EXPECT_GE(stats.by_lane.at(GetParam().lane()).bytes, static_cast<std::uint64_t>(large));
}

INSTANTIATE_WIRED(Host, MessageCompletion, host_message_wirings());
INSTANTIATE_WIRED(Gpu, MessageCompletion, gpu_message_wirings());

}  // namespace
}  // namespace peerlane::test
