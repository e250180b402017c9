// Small host messages, and contiguous ones between streams, take short cuts once two peers have talked. All
// that holds for the first messages must hold for those too.

#include <algorithm>

#include "sim/hooks.hpp"
#include "support/conversation.hpp"
#include "support/streams.hpp"

namespace peerlane::test {
namespace {

class MessageSlip : public ConversationTest {
 protected:
  /// Leaves the receiver as a ping-pong does.
  void warm_up() {
    for (int round = 0; round < 2; ++round) {
      const Posted received = near().recv(slot(11, small));
      ASSERT_TRUE(succeeds(far().send(slot(11, small))));
      ASSERT_TRUE(succeeds(received));
    }
    near().expect(slot(11), far().bytes(slot(11, small)));
  }

  Transfer post(std::int64_t index, std::int64_t tag = 0) {
    return near().peer().recv(near().view(slot(index, small)), {.tag = tag});
  }
};

TEST_P(MessageSlip, IsDescribedAndCountedLikeAnyOther) {
  warm_up();
  for (const std::int64_t size : {small, std::int64_t{0}, std::int64_t{7}}) {
    const Transfer received = post(0);
    EXPECT_FALSE(received.done());
    const Posted sent = far().send(slot(1, size));
    ASSERT_TRUE(eventually([&] { return received.done(); }));
    EXPECT_EQ(received.nbytes(), static_cast<std::uint64_t>(size));
    EXPECT_EQ(sent.nbytes(), size);
    EXPECT_EQ(received.lane(), GetParam().lane());
    EXPECT_FALSE(received.cancel());
    near().expect(slot(0), far().bytes(slot(1, size)));
    ASSERT_TRUE(both().matches_models());
  }
  const Tally tally = near().context().stats().by_peer.at(near().peer().id());
  EXPECT_EQ(tally.transfers, 5U);
  EXPECT_EQ(tally.bytes, 3U * small + 7);
}

TEST_P(MessageSlip, KeepsItsPlaceAndItsTag) {
  warm_up();
  const std::vector received{post(0), post(1), post(2, 5)};
  far().send(slot(3, small), {.tag = 5});
  far().send(slot(4, small));
  far().send(slot(5, small));
  for (const Transfer& transfer : received) ASSERT_TRUE(succeeds(transfer));
  for (const auto& [to, from] : {std::pair(0, 4), {1, 5}, {2, 3}})
    near().expect(slot(to), far().bytes(slot(from, small)));

  const Transfer last = post(6);
  far().send(slot(7, small), {.tag = 5});
  EXPECT_TRUE(stays_pending(last));
  EXPECT_TRUE(last.cancel());
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageSlip, RefusesWhatDoesNotFitWithoutBeingAsked) {
  warm_up();
  const Transfer of_letter = post(0);
  far().send(slot(0, small + 1));
  EXPECT_TRUE(fails_with<Error>(of_letter));
  const Transfer of_parcel = post(0);
  EXPECT_TRUE(fails_with<Error>(far().send(slot(0, large)), {"does not fit"}));
  EXPECT_TRUE(fails_with<Error>(of_parcel));
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageSlip, FinishesThoughItIsDropped) {
  warm_up();
  post(0);
  far().send(slot(1, small));
  EXPECT_TRUE(eventually([&] { return near().context().stats().total.transfers == 3; }));
  near().expect(slot(0), far().bytes(slot(1, small)));
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageSlip, HoldsItsRegionUntilItIsDone) {
  warm_up();
  Bytes buffer(small);
  const Region region = near().context().register_memory(buffer.data(), buffer.size());
  const Transfer received = near().peer().recv(region);
  EXPECT_THROW(region.close(0s), StillInUse);
  far().send(slot(0, small));
  EXPECT_TRUE(succeeds(received));
  region.close(0s);
  EXPECT_TRUE(same_bytes(buffer, far().bytes(slot(0, small))));
}

TEST_P(MessageSlip, EndsWithItsPeerOrItsContext) {
  for (const bool is_own : {false, true}) {
    begin(mib);
    warm_up();
    const Transfer received = post(0);
    (is_own ? near() : far()).close();
    EXPECT_TRUE(is_own ? fails_with<Cancelled>(received) : fails_with<PeerLost>(received));
  }
}

INSTANTIATE_WIRED(Host, MessageSlip, std::vector<Wiring>{{Path::two_contexts}, {Path::shm}});

constexpr How on_stream{.on_stream = true};

class MessageShuttle : public ConversationTest {
 protected:
  /// Has the receiver map the sender's outbox.
  void warm_up() {
    for (int round = 0; round < 2; ++round) ASSERT_TRUE(succeed(exchange(slot(11, small))));
    near().expect(slot(11), far().bytes(slot(11, small)));
  }

  /// The send, and then the receive.
  std::vector<Posted> exchange(const Selection& place) {
    return {far().send(place, on_stream), near().recv(place, on_stream)};
  }

  static bool succeed(const std::vector<Posted>& transfers) {
    return std::ranges::all_of(transfers, [](const Posted& transfer) -> bool { return succeeds(transfer); });
  }
};

TEST_P(MessageShuttle, CarriesAnySizeWithoutTheCopyEngine) {
  warm_up();
  const auto engine_copies = [] { return sim::present() ? sim::counters().engine_copies : 0; };
  std::int64_t index = 0;
  for (const std::int64_t size : {1, 15, 16, 17, 8191, 8192, 8193, 70'003}) {
    const Selection place = slot(index++, size);
    const std::uint64_t before = engine_copies();
    const std::vector<Posted> transfers = exchange(place);
    ASSERT_TRUE(succeed(transfers));
    EXPECT_EQ(engine_copies(), before);
    for (const Posted& transfer : transfers) {
      EXPECT_EQ(transfer.nbytes(), size);
      EXPECT_EQ(transfer.lane(), GetParam().lane());
    }
    near().expect(place, far().bytes(place));
    ASSERT_TRUE(both().matches_models()) << size;
  }
}

TEST_P(MessageShuttle, IsFoundAmongTheMessagesOfOtherTags) {
  warm_up();
  std::vector<Posted> transfers;
  for (const std::int64_t tag : {0, 1, 2, 1})
    transfers.push_back(far().send(slot(std::ssize(transfers), small), {.tag = tag, .on_stream = true}));
  for (const auto& [tag, place] : std::vector<std::pair<int, int>>{{1, 1}, {0, 0}, {1, 3}, {2, 2}}) {
    transfers.push_back(near().recv(slot(place), {.tag = tag, .on_stream = true}));
    near().expect(slot(place), far().bytes(slot(place, small)));
  }
  EXPECT_TRUE(succeed(transfers));
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageShuttle, ASendThatIsCancelledBeforeTheMatchLeavesNoTrace) {
  warm_up();
  EXPECT_TRUE(far().send(slot(1, small), on_stream).cancel());
  EXPECT_TRUE(succeed(exchange(slot(0, small))));
  near().expect(slot(0), far().bytes(slot(0, small)));
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageShuttle, ACancellationAfterTheMatchFailsBothSides) {
  warm_up();
  for (const std::size_t cancelled : {0, 1}) {
    far().hold();
    const std::vector<Posted> transfers = exchange(slot(0, small));
    EXPECT_TRUE(near().stream_stays_busy());
    transfers[cancelled].ask_to_stop();
    EXPECT_TRUE(near().stream_finishes());
    far().release();
    for (const Posted& transfer : transfers) EXPECT_TRUE(fails_with<Cancelled>(transfer)) << cancelled;
  }
  EXPECT_TRUE(succeed(exchange(slot(0, small))));
  near().expect(slot(0), far().bytes(slot(0, small)));
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageShuttle, LeavesAnotherStreamsCaptureIntact) {
  warm_up();
  const gpu::Stream captured;
  std::vector<Posted> transfers;
  far().hold();  // So that the receive has to queue a wait too.
  const gpu::Graph graph(captured, [&] {
    transfers = exchange(slot(0, small));
    far().release();
    transfers.push_back(near().send(slot(1, small), on_stream));
  });
  transfers.push_back(far().recv(slot(1, small), on_stream));
  ASSERT_TRUE(succeed(transfers));
  near().expect(slot(0), far().bytes(slot(0, small)));
  far().expect(slot(1), near().bytes(slot(1, small)));
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageShuttle, EitherSideMayCloseAsSoonAsItIsDone) {
  for (const std::size_t closing : {0, 1, 0, 1}) {
    begin(mib);
    warm_up();
    const std::vector<Posted> transfers = exchange(slot(0, small));
    ASSERT_TRUE(succeeds(transfers[closing]));
    (closing == 0 ? far() : near()).close();
    EXPECT_TRUE(succeeds(transfers[1 - closing]));
  }
}

TEST_P(MessageShuttle, TheSendersDeathReleasesTheStream) {
  if (GetParam().place() == Place::this_process) GTEST_SKIP() << "needs a process to kill";
  warm_up();
  far().hold();
  const Posted received = exchange(slot(0, small))[1];
  EXPECT_TRUE(near().stream_stays_busy());
  far().site().process().kill();
  EXPECT_TRUE(fails_with<PeerLost>(received));
  EXPECT_TRUE(near().stream_finishes());
}

INSTANTIATE_WIRED(Gpu, MessageShuttle,
                  std::vector<Wiring>{{Path::two_contexts, Memory::gpu, Memory::gpu},
                                      {Path::cuda_ipc, Memory::gpu, Memory::gpu}});

}  // namespace
}  // namespace peerlane::test
