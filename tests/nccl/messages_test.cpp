// The tables, driven as NCCL drives them, on the lane under test.

#include <gmock/gmock.h>

#include <filesystem>

#include "nccl/rank.hpp"

namespace peerlane::test {
namespace {

using abi::Result;
using testing::HasSubstr;
using testing::Not;

class NcclTable : public testing::TestWithParam<int> {};

TEST_P(NcclTable, CarriesMessagesOfEverySizeInOrder) {
  Job job({}, GetParam());
  const auto devices = job.sender.devices();
  ASSERT_FALSE(devices.empty());
  EXPECT_EQ(devices[0].pointers, abi::host_pointers);
  EXPECT_GT(devices[0].mbit_per_s, 0);
  job.stream(every_size);
  EXPECT_THAT(job.sender.log(), HasSubstr(" takes " + lane_under_test()));
  EXPECT_THAT(job.sender.log() + job.receiver.log(), Not(HasSubstr("WARN")));
}

INSTANTIATE_TEST_SUITE_P(, NcclTable, testing::Values(10, 11, 12), testing::PrintToStringParamName());

TEST(NcclMessages, GoBothWaysOnManyConnectionsFromManyThreads) {
  Job job;
  join(job.sender, job.receiver);
  for (int i = 0; i < 2; ++i) join(job.receiver, job.sender);
  job.stream(every_size);
}

TEST(NcclMessages, ShortOnesShareAPutAndTheLastIsNotLeftWaiting) {
  Job job(Settings{{"PEERLANE_THREADS", "2"}});  // Too few to forward any.
  job.stream(Sizes(201, 128 * kib));
  for (int i = 0; i < 5; ++i) job.receiver.post(mib);
  for (int i = 0; i < 5; ++i) job.sender.post(40 * kib);
  for (Rank* rank : {&job.sender, &job.receiver}) {
    for (int i = 0; i < 5; ++i) EXPECT_EQ(rank->finish(), 40 * kib);
  }
}

TEST(NcclMessages, GoFromAProcessToItself) {
  Rank rank;
  rank.init();
  join(rank, rank);
  stream(rank, rank, every_size);
}

TEST(NcclMessages, TouchOnlyTheirOwnBytesOfAReceive) {
  Job job;
  Bytes expected(End::steps * End::step_bytes);
  for (int message = 0; const std::int64_t bytes : {0, 5, 100'001, 700'001}) {
    job.receiver.post(mib);
    job.sender.post(bytes);
    EXPECT_EQ(job.receiver.finish(), bytes);
    EXPECT_EQ(job.sender.finish(), bytes);
    std::ranges::copy(random_bytes(bytes, message), expected.begin() + message * End::step_bytes);
    ++message;
  }
  EXPECT_TRUE(same_bytes(job.receiver.call([] { return Caller::get().ends[0].contents(); }), expected));
}

TEST(NcclMessages, ThirtyTwoMayBeInFlightAndTheNextMustRetry) {
  Job job;
  for (Rank* rank : {&job.receiver, &job.sender}) {
    for (std::size_t i = 0; i < abi::max_requests; ++i) rank->post(0);
    EXPECT_FALSE(rank->call([] { return Caller::get().ends[0].try_to_post(0); }));
  }
  for (Rank* rank : {&job.receiver, &job.sender}) {
    EXPECT_EQ(rank->finish(), 0);
    rank->post(0);
  }
}

/// Sends for as long as the plugin lets it, and gives the count.
std::int64_t send_until_held_up(std::int64_t bytes) {
  End& end = Caller::get().ends[0];
  std::int64_t count = 0;
  end.post(bytes);
  do {
    end.finish();
    ++count;
  } while (end.try_to_post(bytes));
  return count;
}

TEST(NcclMessages, RunAheadOfTheirReceivesOnTcpButOnlySoFar) {
  if (lane_under_test() != "tcp") GTEST_SKIP() << "only tcp has a spool";
  // A put, and a letter. Neither divides the spool, so that the second lap skips its end.
  for (const std::int64_t bytes : {300'001, 30'001}) {
    Job job;
    const auto ahead = job.sender.call([](std::int64_t size) { return send_until_held_up(size); }, bytes);
    const std::int64_t room = bytes > 32 * kib ? 16 * mib : 2 * mib;
    EXPECT_GT(ahead * bytes, room / 2);
    EXPECT_LE(ahead * bytes, room);
    job.receiver.call([](const Sizes& sizes) { Caller::get().ends[0].stream(sizes); },
                      Sizes(ahead / 2, bytes));
    const auto more = job.sender.call([](std::int64_t size) { return send_until_held_up(size); }, bytes);
    EXPECT_LE(more, ahead / 2);
    job.receiver.call([](const Sizes& sizes) { Caller::get().ends[0].stream(sizes); },
                      Sizes(ahead - ahead / 2 + more, bytes));
  }
}

TEST(NcclSetUp, NeitherSideWaitsForTheOther) {
  const Settings patient{{"PEERLANE_PEER_TIMEOUT", "1000"}};
  Rank sender(patient, Network::Side::near);
  Rank receiver(patient);
  sender.init();
  receiver.init();
  const Handle handle = receiver.listen();
  EXPECT_FALSE(receiver.call([] { return Caller::get().try_to_accept(); }));
  receiver.freeze();
  EXPECT_FALSE(sender.call([](Handle to) { return Caller::get().try_to_connect(to); }, handle));
  receiver.thaw();
  sender.connect(handle);
  EXPECT_FALSE(sender.call([] { return Caller::get().ends[0].try_to_post(0); }));
  receiver.accept();
  stream(sender, receiver, {0, mib});
}

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

TEST(NcclSetUp, TheLastCommunicatorGivesAllBackAndAnotherMayFollow) {
  Job job;
  std::vector<std::ptrdiff_t> left_open;
  for (int round = 0; round < 3; ++round) {
    job.stream({mib, 9});
    for (Rank* rank : {&job.sender, &job.receiver}) rank->call([] { Caller::get().finalize(); });
    left_open.push_back(job.receiver.call([] { return open_descriptors(); }));
    job.sender.init();
    job.receiver.init();
    join(job.sender, job.receiver);
  }
  EXPECT_LE(left_open.back(), left_open.front());
  EXPECT_LT(left_open.back(), job.receiver.call([] { return open_descriptors(); }));
}

TEST(NcclBadInput, IsRefusedAndSpoilsNothing) {
  Job job;
  EXPECT_TRUE(gives(Result::usage, "there is no device 99",
                    [&] { job.sender.call([] { Caller::get().listen(99); }); }));
  EXPECT_TRUE(gives(Result::usage, "does not use this plugin", [&] { job.sender.connect(Handle{}); }));
  for (Rank* rank : {&job.sender, &job.receiver}) {
    EXPECT_TRUE(gives(Result::usage, "outside the registered memory", [&] {
      rank->call([] { Caller::get().ends[0].post_at(End::steps * End::step_bytes - 4, 5); });
    }));
  }
  job.stream({mib, 5});
}

TEST(NcclBadInput, AMessageLongerThanItsReceiveIsAnErrorAndWritesNothing) {
  Job job;
  job.receiver.post(1000);
  EXPECT_TRUE(gives(Result::usage, "does not fit into its receive of 1000", [&] { job.sender.post(mib); }));
  EXPECT_TRUE(gives(Result::remote, "does not fit", [&] { job.receiver.finish(); }));
  EXPECT_TRUE(same_bytes(job.receiver.call([] { return Caller::get().ends[0].contents(); }),
                         Bytes(End::steps * End::step_bytes)));
}

TEST(NcclBadInput, SoIsOneThatRanAhead) {
  if (lane_under_test() != "tcp") GTEST_SKIP() << "only tcp has a spool";
  Job job;
  for (const std::int64_t bytes : {1000, 1001}) {
    job.sender.post(bytes);
    job.receiver.post(1000);
  }
  EXPECT_EQ(job.receiver.finish(), 1000);
  EXPECT_TRUE(gives(Result::usage, "does not fit into its receive of 1000", [&] { job.receiver.finish(); }));
}

}  // namespace
}  // namespace peerlane::test
