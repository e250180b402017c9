// Routes for machines that the conformance suite cannot set up.

#include "route/route.hpp"

#include <gtest/gtest.h>

#include "peerlane/error.hpp"

namespace peerlane::route {
namespace {

Facts with_peer(Distance distance, Residence both) {
  const LaneSet all = LaneSet::of(all_lanes);
  return {.distance = distance,
          .near = both,
          .far = both,
          .own_lanes = all,
          .peer_lanes = all,
          .far_run_bytes = 1 << 20,
          .can_read_process = true};
}

TEST(Route, AnotherMachineIsReachedByTcpWithoutAFallback) {
  Facts facts = with_peer(Distance::network, Residence::gpu);
  facts.mapping = {"not offered", true};
  EXPECT_EQ(choose(facts), (Choice{Lane::tcp, Way::served, false}));
  facts.peer_lanes = LaneSet::of(std::array{Lane::shm});
  EXPECT_THROW(choose(facts), Unsupported);
}

TEST(Route, TwoGpusAreStagedAndThatIsAFallback) {
  Facts facts = with_peer(Distance::same_machine, Residence::gpu);
  facts.two_gpus = true;
  EXPECT_EQ(choose(facts), (Choice{Lane::shm, Way::served, true}));
  facts.distance = Distance::here;
  EXPECT_EQ(choose(facts), (Choice{Lane::local, Way::mapped, true}));
}

TEST(Route, WhatCannotBeMappedIsRelayedOnlyWithinOneGpu) {
  Facts facts = with_peer(Distance::same_machine, Residence::gpu);
  facts.mapping = {"no handle"};
  EXPECT_EQ(choose(facts), (Choice{Lane::cuda_ipc, Way::served, false}));
  facts.mapping.unexpected = true;
  EXPECT_EQ(choose(facts), (Choice{Lane::cuda_ipc, Way::served, true}));
  facts.mapping.unexpected = false;
  facts.two_gpus = true;
  EXPECT_EQ(choose(facts), (Choice{Lane::shm, Way::served, true}));
  facts.two_gpus = false;
  facts.near = Residence::pinned;
  EXPECT_EQ(choose(facts), (Choice{Lane::shm, Way::served, false}));
}

TEST(Route, WithoutPtracePermissionTheRingCarriesOrdinaryMemory) {
  Facts facts = with_peer(Distance::same_machine, Residence::pageable);
  facts.mapping = {"ordinary memory"};
  EXPECT_EQ(choose(facts), (Choice{Lane::shm, Way::accessed, false}));
  facts.can_read_process = false;
  EXPECT_EQ(choose(facts), (Choice{Lane::shm, Way::served, false}));
  EXPECT_NE(explain(facts).reasons.back().find("ptrace"), std::string::npos);
}

}  // namespace
}  // namespace peerlane::route
