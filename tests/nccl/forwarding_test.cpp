// Sends that are done once they have been copied, and go on without NCCL.

#include <gmock/gmock.h>

#include <future>

#include "nccl/rank.hpp"
#include "support/connections.hpp"

namespace peerlane::test {
namespace {

using namespace std::chrono_literals;
using abi::Result;

constexpr std::int64_t step = 40 * kib;
constexpr int trays = 128;

class NcclForwarding : public testing::Test {
 protected:
  void SetUp() override {
    if (lane_under_test() != "tcp") GTEST_SKIP() << "only tcp forwards";
    job.emplace(Settings{{"PEERLANE_PEER_TIMEOUT", "60"}});
    // It stays untested, so that no later send is alone.
    job->sender.post(0);
    receive(1, 0);
  }

  /// A first message opens the spool, which takes the receiver's answer.
  void freeze_receiver() {
    send(1);
    receive(1, step);
    job->receiver.freeze();
  }

  void post_next() {
    job->sender.post(step);
    job->sender.call([] { Caller::get().ends[0].put_latest_first(); });
  }

  void send(int count) {
    for (int i = 0; i < count; ++i) {
      post_next();
      job->sender.finish();
    }
  }

  void receive(int count, std::int64_t bytes) {
    job->receiver.call([](const Sizes& sizes) { Caller::get().ends[0].stream(sizes); }, Sizes(count, bytes));
  }

  std::optional<Job> job;
};

TEST_F(NcclForwarding, FreesTheStepsBeforeTheyArriveAndNeedsNoFurtherCall) {
  freeze_receiver();
  send(3 * End::steps);
  job->receiver.thaw();
  receive(3 * End::steps, step);
}

TEST_F(NcclForwarding, ASendWaitsForItsArrivalWhileEveryTrayIsInUse) {
  freeze_receiver();
  send(trays);
  post_next();
  for (int i = 0; i < 20; ++i)
    ASSERT_FALSE(job->sender.call([] { return Caller::get().ends[0].try_to_finish().has_value(); }));
  job->receiver.thaw();
  job->sender.finish();
  receive(trays + 1, step);

  // Most have come back by now.
  job->receiver.freeze();
  send(trays / 4);
  job->receiver.thaw();
  receive(trays / 4, step);
}

TEST_F(NcclForwarding, ClosingWaitsForWhatIsOnItsWay) {
  freeze_receiver();
  send(20);
  std::future<void> closed = std::async(std::launch::async, [&] { job->sender.close(); });
  EXPECT_EQ(closed.wait_for(200ms), std::future_status::timeout);
  job->receiver.thaw();
  closed.get();
  job->sender.kill();
  receive(20, step);
}

TEST_F(NcclForwarding, SoDoesAnExit) {
  freeze_receiver();
  send(20);
  std::future<void> exited =
      std::async(std::launch::async, [&] { EXPECT_ANY_THROW(job->sender.call([] { std::exit(0); })); });
  EXPECT_EQ(exited.wait_for(200ms), std::future_status::timeout);
  job->receiver.thaw();
  exited.get();
  job->sender.kill();
  receive(20, step);
}

TEST_F(NcclForwarding, NamesItsRoute) {
  send(1);
  job->sender.close();
  EXPECT_THAT(job->sender.log(), testing::HasSubstr(" takes tcp"));
}

TEST_F(NcclForwarding, AFailureReachesTheReceiverAtOnceAndTheSendersNextCall) {
  for (Rank* rank : {&job->sender, &job->receiver}) rank->call([] { refuse_new_connections(); });
  // A second errand wakes a porter, so they go without a test.
  for (int i = 0; i < 2; ++i) post_next();
  job->receiver.post(mib);
  EXPECT_TRUE(gives(Result::remote, "no tcp link", [&] { job->receiver.finish(); }));
  EXPECT_TRUE(gives(Result::system, "no tcp link", [&] { job->sender.post(step); }));
  EXPECT_TRUE(gives(Result::system, "no tcp link", [&] { job->sender.finish(); }));
}

}  // namespace
}  // namespace peerlane::test
