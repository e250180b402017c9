// The simulator's hooks, and the rules that Soft-RoCE does not enforce.

#include <algorithm>

#include "fixture.hpp"

namespace peerlane::sim::verbs {
namespace {

TEST_F(SimulatedVerbs, UnsignalledRequestsKeepTheirPlaces) {
  connect();
  for (std::uint32_t i = 1; i < queue_depth; ++i) ASSERT_EQ(a->post(a->request(IBV_WR_RDMA_WRITE, 8, 0)), 0);
  EXPECT_TRUE(a->stays_quiet());
  ASSERT_EQ(a->post(a->request(IBV_WR_RDMA_WRITE, 8)), 0);
  EXPECT_EQ(a->post(a->request(IBV_WR_RDMA_WRITE, 8)), ENOMEM);
  EXPECT_EQ(a->completion().status, IBV_WC_SUCCESS);
  for (std::uint32_t i = 0; i < queue_depth; ++i) ASSERT_EQ(a->post(a->request(IBV_WR_RDMA_WRITE, 8, 0)), 0);
}

TEST_F(SimulatedVerbs, AMessageHasALimit) {
  connect();
  EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_WRITE, (1U << 30) + 1)), IBV_WC_LOC_LEN_ERR);
}

TEST_F(SimulatedVerbs, ALinkLocalGidDoesNotRoute) {
  a->gid_index = b->gid_index = 1;
  connect(impatient);
  EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_WRITE, 8)), IBV_WC_RETRY_EXC_ERR);
}

TEST_F(SimulatedVerbs, CountsLongRunsInBothDirections) {
  constexpr std::uint64_t rounds = 128;
  connect();
  for (std::uint64_t i = 0; i < rounds; ++i) {
    ASSERT_EQ(a->post(a->request(IBV_WR_RDMA_WRITE, buffer_bytes, 0)), 0);
    ASSERT_EQ(a->run(a->request(IBV_WR_RDMA_READ, buffer_bytes)), IBV_WC_SUCCESS);
  }
  const Counters counters = take_counters("sim0");
  EXPECT_EQ(counters.send_requests, 2 * rounds);
  EXPECT_EQ(counters.signalled, rounds);
  EXPECT_EQ(counters.bytes_in, rounds * buffer_bytes);
  EXPECT_EQ(take_counters("sim1").bytes_in, rounds * buffer_bytes);
  EXPECT_EQ(take_counters("sim0").reads, 0U);
}

TEST_F(SimulatedVerbs, AShortCutOnlyDelays) {
  connect();
  for (const char* device : {"sim0", "sim1"}) {
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
      std::ranges::reverse(a->buffer);
      cut_after(device, 100'001);
      ASSERT_EQ(a->post(a->request(opcode, buffer_bytes)), 0);
      EXPECT_TRUE(a->stays_quiet());
      mend(device);
      EXPECT_EQ(a->completion().status, IBV_WC_SUCCESS);
      EXPECT_TRUE(a->buffer == b->buffer);
    }
  }
}

TEST_F(SimulatedVerbs, WhatACutDroppedNeverLands) {
  connect(impatient);
  cut_after("sim1", 100'001);
  EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_WRITE, buffer_bytes)), IBV_WC_RETRY_EXC_ERR);
  mend("sim1");
  EXPECT_TRUE(b->stays_quiet());
  EXPECT_EQ(take_counters("sim1").bytes_in, 100'001U);
}

TEST_F(SimulatedVerbs, ACutMayLoseOnlyTheAcknowledgement) {
  connect(impatient);
  ASSERT_EQ(b->post_receive(), 0);
  cut_after("sim1", 8);
  EXPECT_EQ(a->run(a->request(IBV_WR_SEND, 8)), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(b->completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(b->run(b->request(IBV_WR_RDMA_WRITE, 8)), IBV_WC_RETRY_EXC_ERR);
}

class DelayedWrite : public SimulatedVerbs {
 protected:
  void SetUp() override {
    SimulatedVerbs::SetUp();
    if (IsSkipped()) return;
    connect(impatient + 4);
    delay("sim1");
    EXPECT_EQ(a->run(a->request(IBV_WR_RDMA_WRITE, buffer_bytes)), IBV_WC_RETRY_EXC_ERR);
    a->queue_pair.reset();
    EXPECT_TRUE(eventually([] { return alive().held_bytes == buffer_bytes; }));
  }
};

TEST_F(DelayedWrite, LandsAfterItsSenderIsGone) {
  EXPECT_FALSE(a->buffer == b->buffer);
  release("sim1");
  EXPECT_TRUE(a->buffer == b->buffer);
}

TEST_F(DelayedWrite, IsDroppedWithItsQueuePair) {
  b->queue_pair.reset();
  release("sim1");
  EXPECT_TRUE(b->buffer == random_bytes(buffer_bytes, 1));
}

TEST_F(SimulatedVerbs, LockedMemoryHasALimit) {
  set_memlock(alive().locked_bytes + buffer_bytes / 2);
  EXPECT_NE(a->enrol(a->buffer.data(), buffer_bytes / 4), nullptr);
  EXPECT_EQ(a->enrol(a->buffer.data(), buffer_bytes), nullptr);
  EXPECT_EQ(errno, ENOMEM);
}

}  // namespace
}  // namespace peerlane::sim::verbs
