// Routes for machines that the conformance suite cannot set up.

#include "route/route.hpp"

#include <gtest/gtest.h>

#include "peerlane/error.hpp"
#include "route/crossing.hpp"

namespace peerlane::route {
namespace {

Facts with_peer(Distance distance, Residence both) {
  const LaneSet all = LaneSet::of(all_lanes);
  return {.distance = distance,
          .near = both,
          .far = both,
          .own_lanes = all,
          .peer_lanes = all,
          .size = {.bytes = 4096, .far_runs = 1},
          .can_read_process = true};
}

TEST(Route, AnotherMachineIsReachedByTcpWithoutAFallback) {
  Facts facts = with_peer(Distance::network, Residence::gpu);
  facts.mapping = {"not offered", true};
  EXPECT_EQ(choose(facts), (Choice{Lane::tcp, Way::served, false}));
  facts.peer_lanes = LaneSet::of(std::array{Lane::shm});
  EXPECT_THROW(choose(facts), Unsupported);
}

TEST(Route, TwoGpusWithoutPeerAccessAreStagedAndOnlyAFaultMakesThatAFallback) {
  Facts facts = with_peer(Distance::same_machine, Residence::gpu);
  facts.two_gpus = true;
  const auto staged = std::make_shared<Crossing>();
  staged->route.kind = RouteKind::staged;
  facts.crossing = staged;
  facts.mapping = {"no context on the far GPU"};
  EXPECT_EQ(choose(facts), (Choice{Lane::shm, Way::served, false}));
  staged->fallback = true;
  EXPECT_EQ(choose(facts), (Choice{Lane::shm, Way::served, true}));
  facts.own_lanes = LaneSet::of(std::array{Lane::cuda_ipc});
  EXPECT_EQ(choose(facts), (Choice{Lane::cuda_ipc, Way::served, true}));
  EXPECT_TRUE(explain(facts).method.starts_with("staged"));
}

TEST(Route, WhatCannotBeMappedIsRelayedOnlyWhereTheNearGpuReachesTheFarOne) {
  Facts facts = with_peer(Distance::same_machine, Residence::gpu);
  facts.mapping = {"no handle"};
  EXPECT_EQ(choose(facts), (Choice{Lane::cuda_ipc, Way::served, false}));
  facts.mapping.unexpected = true;
  EXPECT_EQ(choose(facts), (Choice{Lane::cuda_ipc, Way::served, true}));
  facts.mapping.unexpected = false;
  facts.two_gpus = true;
  const auto pulled = std::make_shared<Crossing>();
  pulled->route.steps = {{"cuda:1", "cuda:0", "NV4", "cuda:0"}};
  facts.crossing = pulled;
  EXPECT_EQ(choose(facts), (Choice{Lane::cuda_ipc, Way::served, false}));
  facts.direction = Direction::put;
  EXPECT_EQ(choose(facts), (Choice{Lane::shm, Way::served, false}));
  facts.two_gpus = false;
  facts.near = Residence::pinned;
  EXPECT_EQ(choose(facts), (Choice{Lane::shm, Way::served, false}));
}

TEST(Route, OnlyASmallGetOfAFewRunsReadsTheOwnersProcess) {
  Facts facts = with_peer(Distance::same_machine, Residence::pageable);
  facts.mapping = {"ordinary memory"};
  const auto way_for = [&](Size size) { return facts.size = size, choose(facts).way; };
  EXPECT_EQ(way_for({8, 1}), Way::accessed);
  EXPECT_EQ(way_for({256 << 10, 32}), Way::accessed);
  EXPECT_EQ(way_for({1 << 20, 1}), Way::served);
  EXPECT_EQ(way_for({64 << 10, 4096}), Way::served);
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
