// Which send meets which receive, and when a sender has to wait.

#include <algorithm>
#include <limits>

#include "support/conversation.hpp"

namespace peerlane::test {
namespace {

class MessageOrder : public ConversationTest {
 protected:
  /// Twice what the window takes, from the far side, on tag 0.
  std::vector<Posted> flood() {
    std::vector<Posted> sends;
    sends.reserve(2 * window / eager_limit);
    for (std::int64_t index = 0; index < 2 * window / eager_limit; ++index)
      sends.push_back(far().send(flooded(index)));
    return sends;
  }

  void drain(const std::vector<Posted>& sends) {
    for (std::int64_t index = 0; index < std::ssize(sends); ++index) {
      ASSERT_TRUE(succeeds(near().recv(slot(0))));
      ASSERT_TRUE(succeeds(sends[index]));
      ASSERT_TRUE(same_bytes(contents(near().view(slot(0, eager_limit))), far().bytes(flooded(index))))
          << index;
    }
  }

  static Selection flooded(std::int64_t index) { return bytes_at(16 * index, eager_limit); }
};

TEST_P(MessageOrder, ATagIsFirstInFirstOutWhateverTheSizes) {
  const Indices sizes{large, 1, 0, eager_limit, large + 1, small, large + 2, large + 3, 8, small + 1};
  const std::int64_t count = std::ssize(sizes);
  for (const std::int64_t early_receives : {std::int64_t{0}, count / 2, count}) {
    SCOPED_TRACE(testing::Message() << early_receives << " receives before the sends");
    const auto message = [&](std::int64_t index) {
      return bytes_at(100 * index + early_receives, sizes[index]);
    };
    std::vector<Posted> sends;
    std::vector<Posted> receives;
    while (std::ssize(receives) < early_receives) receives.push_back(near().recv(slot(std::ssize(receives))));
    while (std::ssize(sends) < count) sends.push_back(far().send(message(std::ssize(sends))));
    while (std::ssize(receives) < count) receives.push_back(near().recv(slot(std::ssize(receives))));
    for (std::int64_t index = 0; index < count; ++index) {
      ASSERT_TRUE(succeeds(receives[index]));
      ASSERT_TRUE(succeeds(sends[index]));
      EXPECT_EQ(receives[index].nbytes(), sizes[index]);
      near().expect(slot(index), far().bytes(message(index)));
    }
    ASSERT_TRUE(both().matches_models());
  }
}

TEST_P(MessageOrder, TagsAreReceivedInAnyOrder) {
  // Some differ only in their high bits.
  const Indices tags{0, 1, (std::int64_t{1} << 32) + 1, std::numeric_limits<std::int64_t>::max()};
  const auto message = [](std::int64_t index) { return slot(index, index % 2 == 0 ? large : small); };
  const Posted other = near().recv(slot(9), {.tag = 2});
  for (std::int64_t index = 0; index < std::ssize(tags); ++index)
    far().send(message(index), {.tag = tags[index]});
  for (std::int64_t index = std::ssize(tags) - 1; index >= 0; --index) {
    ASSERT_TRUE(succeeds(near().recv(slot(index), {.tag = tags[index]})));
    near().expect(slot(index), far().bytes(message(index)));
  }
  EXPECT_FALSE(other.done());
  EXPECT_TRUE(both().matches_models());
}

TEST_P(MessageOrder, OnlyALargeSendWaitsForItsReceive) {
  EXPECT_TRUE(succeeds(far().send(slot(0, eager_limit))));
  const Posted sent = far().send(slot(1, eager_limit + 1), {.tag = 1});
  EXPECT_TRUE(stays_pending(sent));
  EXPECT_TRUE(succeeds(near().recv(slot(1), {.tag = 1})));
  EXPECT_TRUE(succeeds(sent));
}

TEST_P(MessageOrder, TheMemoryOfASendThatIsDoneMayBeReused) {
  ASSERT_TRUE(succeeds(far().send(slot(0, small))));
  far().site().fill(99);
  ASSERT_TRUE(succeeds(near().recv(slot(0))));
  near().expect(slot(0), far().bytes(slot(0, small)));
  EXPECT_TRUE(near().matches_model());
}

TEST_P(MessageOrder, ASlowReceiverSlowsItsSender) {
  // Twice, since the window must open again.
  for (int round = 0; round < 2; ++round) {
    const std::vector<Posted> sends = flood();
    EXPECT_TRUE(succeeds(sends.front()));
    EXPECT_TRUE(stays_pending(sends.back()));
    EXPECT_LE(std::ranges::count_if(sends, &Posted::done), window / eager_limit);
    ASSERT_NO_FATAL_FAILURE(drain(sends));
  }
}

TEST_P(MessageOrder, AFullWindowHoldsUpNoOtherTagAndNoNotice) {
  const std::vector<Posted> sends = flood();
  for (const std::int64_t size : {small, eager_limit, large}) {
    EXPECT_TRUE(both().delivers(far(), near(), slot(1, size), slot(1), {.tag = 1}));
    const Posted early = near().recv(slot(3), {.tag = 2});
    EXPECT_TRUE(succeeds(far().send(slot(2, size), {.tag = 2})));
    ASSERT_TRUE(succeeds(early));
    near().expect(slot(3), far().bytes(slot(2, size)));
  }
  EXPECT_TRUE(both().delivers(near(), far(), slot(5, small), slot(5)));
  far().notify("still there");
  EXPECT_EQ(near().site().next_notice(patience), "still there");
  EXPECT_FALSE(sends.back().done());
  drain(sends);
}

TEST_P(MessageOrder, BothSidesMaySendFirst) {
  // More than the window takes, and a large one.
  constexpr std::int64_t count = window / eager_limit + 2;
  const auto message = [](std::int64_t index) {
    return bytes_at(16 * index, index == 1 ? large : eager_limit);
  };
  std::vector<Posted> transfers;
  for (Party* party : {&near(), &far()}) {
    for (std::int64_t index = 0; index < count; ++index) transfers.push_back(party->send(message(index)));
  }
  for (const auto& [to, from] : {std::pair(&near(), &far()), std::pair(&far(), &near())}) {
    for (std::int64_t index = 0; index < count; ++index) {
      transfers.push_back(to->recv(slot(index + 1)));
      to->expect(slot(index + 1), from->bytes(message(index)));
    }
  }
  for (const Posted& transfer : transfers) ASSERT_TRUE(succeeds(transfer));
  EXPECT_TRUE(both().matches_models());
}

INSTANTIATE_WIRED(Host, MessageOrder, host_message_wirings());
INSTANTIATE_WIRED(Gpu, MessageOrder, gpu_message_wirings());

}  // namespace
}  // namespace peerlane::test
