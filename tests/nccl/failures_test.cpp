// Ranks and rails that fail.

#include <gmock/gmock.h>

#include "nccl/rank.hpp"
#include "sim/verbs/hooks.hpp"
#include "support/connections.hpp"

namespace peerlane::test {
namespace {

using abi::Result;

const Settings impatient{{"PEERLANE_PEER_TIMEOUT", "3"}};

/// A send may get under way before the news has come.
void send_one(Rank& sender) {
  sender.post(mib);
  sender.finish();
}

TEST(NcclLoss, AKilledSenderFailsTheReceive) {
  Job job;
  job.stream({mib});
  job.receiver.post(mib);
  job.sender.kill();
  EXPECT_TRUE(gives(Result::remote, "peer ", [&] { job.receiver.finish(); }));
}

TEST(NcclLoss, AKilledReceiverFailsTheSend) {
  Job job;
  job.stream({mib});
  job.receiver.post(mib);
  job.receiver.kill();
  EXPECT_TRUE(gives(Result::remote, "peer ", [&] { send_one(job.sender); }));
}

TEST(NcclLoss, AFrozenRankIsGivenUp) {
  Job job(impatient);
  job.stream({mib});
  job.receiver.post(mib);
  job.receiver.freeze();
  EXPECT_TRUE(gives(Result::remote, "the peer_timeout", [&] { send_one(job.sender); }));
  job.sender.close();
  job.receiver.thaw();
  EXPECT_TRUE(gives(Result::remote, "", [&] { job.receiver.finish(); }));
}

TEST(NcclLoss, TheLossOfOneDirectionFailsItThoughTheOtherStands) {
  if (lane_under_test() != "tcp") GTEST_SKIP() << "a queue pair would carry on";
  static std::vector<os::Fd> of_first_direction;
  Job job;
  job.receiver.call([] { of_first_direction = connections(); });
  join(job.receiver, job.sender);
  job.receiver.post(mib);
  job.receiver.call([] { std::ranges::for_each(of_first_direction, reset); });
  EXPECT_TRUE(gives(Result::remote, "peer ", [&] { job.receiver.finish(); }));
}

TEST(NcclLoss, AListenerThatHasDiedFailsTheConnect) {
  Rank sender(impatient, Network::Side::near);
  Rank receiver;
  sender.init();
  receiver.init();
  const Handle handle = receiver.listen();
  receiver.kill();
  EXPECT_TRUE(gives(Result::remote, "cannot be reached", [&] { sender.connect(handle); }));
}

TEST(NcclLoss, WhatWasSentBeforeStillArrives) {
  Job job;
  for (const std::int64_t bytes : {mib, 100 * kib, std::int64_t{9}}) {
    job.receiver.post(mib);
    job.sender.post(bytes);
    job.sender.finish();
  }
  job.sender.close();
  job.sender.kill();
  job.receiver.post(mib);
  for (const std::int64_t bytes : {mib, 100 * kib, std::int64_t{9}}) EXPECT_EQ(job.receiver.finish(), bytes);
  EXPECT_TRUE(gives(Result::remote, "closed its communicator", [&] { job.receiver.finish(); }));
}

TEST(NcclClosing, AReceiverThatHasClosedIsWrittenToNoMore) {
  Job job;
  job.stream({mib});
  job.receiver.post(mib);
  job.receiver.close();
  const auto contents = [] { return Caller::get().ends[0].contents(); };
  const Bytes before = job.receiver.call(contents);
  EXPECT_TRUE(gives(Result::remote, "", [&] { send_one(job.sender); }));
  EXPECT_TRUE(same_bytes(job.receiver.call(contents), before));
}

TEST(NcclClosing, ASenderThatGivesUpBeforeItIsAcceptedFailsTheReceive) {
  Rank sender({}, Network::Side::near);
  Rank receiver;
  sender.init();
  receiver.init();
  sender.connect(receiver.listen());
  receiver.accept();
  sender.close();
  sender.call([] { Caller::get().finalize(); });
  receiver.post(mib);
  EXPECT_TRUE(gives(Result::remote, "", [&] { receiver.finish(); }));
}

TEST(NcclTrust, AHandleWithAnotherSecretIsRefused) {
  Rank sender({}, Network::Side::near);
  Rank receiver;
  sender.init();
  receiver.init();
  Handle handle = receiver.listen();
  constexpr int in_the_secret = 4 + 16 + 3;
  handle[in_the_secret] ^= std::byte{1};
  EXPECT_TRUE(gives(Result::system, "secret", [&] { sender.connect(handle); }));
  EXPECT_FALSE(receiver.call([] { return Caller::get().try_to_accept(); }));
}

TEST(NcclRails, ACutInterfaceLosesNothing) {
  if (lane_under_test() != "tcp") GTEST_SKIP() << "this is about tcp";
  REQUIRE_NETWORK();
  const Network network({.rails = 2});
  Job job({{"PEERLANE_PEER_TIMEOUT", "5"}, {"PEERLANE_ENCRYPT", "1"}});
  EXPECT_THAT(job.receiver.devices(), testing::ElementsAre(testing::Field(&Caller::Device::name, "far0"),
                                                           testing::Field(&Caller::Device::name, "far1")));
  const Sizes sizes(16, mib);
  const auto sent_on = [&](int rail) { return network.bytes_sent(Network::Side::near, rail); };
  job.stream(sizes);
  const std::uint64_t before = sent_on(1);
  network.cut(0, 2 * kib);
  job.stream(sizes);
  EXPECT_GT(sent_on(1), before + 15 * mib);
  job.stream(every_size);
}

TEST(NcclRails, ACutRdmaPortLosesNothing) {
  if (lane_under_test() != "rdma" || !sim::verbs::present()) GTEST_SKIP() << "this needs the simulated verbs";
  Job job(Settings{{"PEERLANE_PEER_TIMEOUT", "5"}});
  job.stream(every_size);
  job.sender.call([] { sim::verbs::cut_after("sim0", 100 * kib); });
  job.stream(every_size);
  EXPECT_GT(job.sender.call([] { return sim::verbs::take_counters("sim1").bytes_out; }), 3 * mib);
}

}  // namespace
}  // namespace peerlane::test
