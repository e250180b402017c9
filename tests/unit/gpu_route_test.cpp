// The ways between GPUs, from a topology alone.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "peerlane/topology.hpp"

namespace peerlane {
namespace {

using Names = std::vector<std::string>;

constexpr std::uint64_t large = 1 << 30;
constexpr std::uint64_t small = 4 << 10;

/// No NVLink joins 0 and 3, and the way through 2 is the wider. 4 has none at all.
constexpr std::string_view mesh = R"(
      GPU0  GPU1  GPU2  GPU3  GPU4
GPU0   X    NV2   NV4   SYS   PXB
GPU1  NV2    X    PIX   NV4   PHB
GPU2  NV4   PIX    X    NV4   SYS
GPU3  SYS   NV4   NV4    X    SYS
GPU4  PXB   PHB   SYS   SYS    X
)";

/// What the driver says of `access`: yes, but for one direction of 0 and 3, or both.
Topology mesh_with(char access, std::string_view from_0_to_3, std::string_view from_3_to_0) {
  const std::string statuses = fmt::format(R"($ nvidia-smi topo -p2p {}
      GPU0  GPU1  GPU2  GPU3  GPU4
 GPU0  X    OK    OK    {}    OK
 GPU1  OK   X     OK    OK    OK
 GPU2  OK   OK    X     OK    OK
 GPU3  {}   OK    OK    X     OK
 GPU4  OK   OK    OK    OK    X
)",
                                           access, from_0_to_3, from_3_to_0);
  return Topology::parse(std::vector<Topology::Dump>{{std::string(mesh)}, {statuses}});
}

/// A GPU and a NIC under one PCIe switch, on each of two sockets.
Topology two_sockets(int nic_megabits, bool gpudirect = true) {
  std::string xml = R"(<system version="1">)";
  for (int socket = 0; socket < 2; ++socket) {
    xml += fmt::format(R"(
<cpu numaid="{0}"><pci busid="0000:{0}1:00.0" class="0x060400" link_speed="16 GT/s" link_width="16">
  <pci busid="0000:{0}2:00.0" class="0x030200" link_speed="16 GT/s" link_width="16">
    <gpu dev="{0}" sm="80" rank="{0}" gdr="1"/></pci>
  <pci busid="0000:{0}3:00.0" class="0x020700" link_speed="16 GT/s" link_width="16">
    <nic><net name="mlx5_{0}" dev="{0}" speed="{1}" port="1" gdr="{2}"/></nic></pci>
</pci></cpu>)",
                       socket, nic_megabits, gpudirect ? 1 : 0);
  }
  return Topology::parse(xml + "</system>");
}

template <class Answer>
testing::AssertionResult says(const Answer& answer, std::string_view words) {
  std::string all;
  for (const std::string& reason : answer.reasons) all += reason + "\n";
  if (all.find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the reasons are:\n" << all;
}

class MeshRoute : public testing::Test {
 protected:
  Topology topology = Topology::parse(mesh);
};

TEST_F(MeshRoute, NvLinkIsDirectEvenWhereARelayIsWider) {
  const GpuRoute route = topology.route("GPU0", "GPU1", large);
  EXPECT_EQ(route.kind, RouteKind::direct);
  EXPECT_EQ(route.steps, (std::vector<RouteStep>{{"GPU0", "GPU1", "NV2", "GPU0"}}));
  EXPECT_EQ(route.method, "pushed by GPU0 over NV2");
  ASSERT_TRUE(route.bandwidth);
  EXPECT_EQ(route.bandwidth, topology.link("GPU0", "GPU1").bandwidth);
  EXPECT_NEAR(route.seconds.value(), large / route.bandwidth->gb_per_s / 1e9, 1e-4);
}

TEST_F(MeshRoute, ALargeCopyTakesTheWidestRelayAndASmallOneNone) {
  const GpuRoute relayed = topology.route("0", "3", large);
  EXPECT_EQ(relayed.kind, RouteKind::relay);
  EXPECT_EQ(relayed.steps,
            (std::vector<RouteStep>{{"GPU0", "GPU2", "NV4", "GPU2"}, {"GPU2", "GPU3", "NV4", "GPU2"}}));
  EXPECT_EQ(relayed.bandwidth->gb_per_s, topology.link("0", "2").bandwidth->gb_per_s);
  EXPECT_TRUE(says(relayed, "not direct over SYS: it is slower"));

  const GpuRoute direct = topology.route("0", "3", small);
  EXPECT_EQ(direct.hops, (Names{"GPU0", "GPU3"}));
  EXPECT_TRUE(says(direct, "a second hop does not pay"));
  EXPECT_TRUE(says(direct, "peer access is assumed"));
}

TEST_F(MeshRoute, OnlyTheGpusAllowedRelay) {
  const GpuRoute narrower = topology.route("0", "3", large, {.relays = {{1}}});
  EXPECT_EQ(narrower.hops, (Names{"GPU0", "GPU1", "GPU3"}));
  EXPECT_TRUE(says(narrower, "not relay through GPU2: not among the relays allowed"));
  EXPECT_EQ(topology.route("0", "3", large, {.relays = std::vector<int>{}}).kind, RouteKind::direct);
  EXPECT_EQ(topology.route("0", "3", large, {.prefer_nvlink = false}).kind, RouteKind::direct);
}

TEST_F(MeshRoute, WithoutPeerAccessEvenASmallCopyIsRelayedOrElseStaged) {
  topology = mesh_with('r', "TNS", "TNS");
  const GpuRoute relayed = topology.route("0", "3", small, {.prefer_nvlink = false});
  EXPECT_EQ(relayed.kind, RouteKind::relay);
  EXPECT_TRUE(says(relayed, "topology_not_supported"));

  const GpuRoute staged = topology.route("0", "3", large, {.relays = std::vector<int>{}});
  EXPECT_EQ(staged.kind, RouteKind::staged);
  EXPECT_EQ(staged.hops, (Names{"GPU0", "host", "GPU3"}));
  EXPECT_EQ(staged.bandwidth, topology.link("0", "3").staged_bandwidth);
  EXPECT_TRUE(says(staged, "not relay through GPU2, GPU1"));
}

TEST_F(MeshRoute, WhatCannotBePushedIsPulledUnlessWritingIsForced) {
  topology = mesh_with('w', "CNS", "OK");
  const GpuRoute pulled = topology.route("0", "3", small);
  EXPECT_EQ(pulled.method, "pulled by GPU3 over SYS");
  EXPECT_TRUE(says(pulled, "not pushed"));
  const GpuRoute forced = topology.route("0", "3", small, {.peer_mode = PeerMode::write});
  EXPECT_EQ(forced.kind, RouteKind::relay);
  EXPECT_EQ(forced.steps[0].mover, "GPU0");
  EXPECT_EQ(forced.steps[1].mover, "GPU2");
}

TEST_F(MeshRoute, ForcedReadingHasEachDestinationPull) {
  EXPECT_EQ(topology.route("0", "1", large, {.peer_mode = PeerMode::read}).steps[0].mover, "GPU1");
  const GpuRoute relayed = topology.route("0", "3", large, {.peer_mode = PeerMode::read});
  EXPECT_EQ(relayed.steps[0].mover, "GPU2");
  EXPECT_EQ(relayed.steps[1].mover, "GPU3");
}

TEST_F(MeshRoute, TheFarthestClassAndTheSmallestSizeAreBothIncluded) {
  EXPECT_EQ(topology.route("0", "4", large, {.max_peer_class = LinkClass::pxb}).kind, RouteKind::direct);
  const GpuRoute too_far = topology.route("1", "4", large, {.max_peer_class = LinkClass::pxb});
  EXPECT_EQ(too_far.kind, RouteKind::staged);
  EXPECT_TRUE(says(too_far, "class is PHB, and max_peer_class is PXB"));
  EXPECT_EQ(topology.route("0", "3", small, {.max_peer_class = LinkClass::nvlink}).kind, RouteKind::relay);
  EXPECT_EQ(topology.route("0", "1", large, {.max_peer_class = LinkClass::self}).kind, RouteKind::staged);

  EXPECT_EQ(topology.route("0", "1", small, {.min_peer_size = small}).kind, RouteKind::direct);
  const GpuRoute too_small = topology.route("0", "1", small - 1, {.min_peer_size = small});
  EXPECT_EQ(too_small.kind, RouteKind::staged);
  EXPECT_TRUE(says(too_small, "min_peer_size"));
}

TEST_F(MeshRoute, ShortRunsTakeTheKernel) {
  using Engine = GpuRoute::Engine;
  EXPECT_EQ(topology.route("0", "1", small).engine, Engine::copy_engine);
  EXPECT_EQ(topology.route("0", "1", large, {}, 32 << 10).engine, Engine::kernel);
  EXPECT_EQ(topology.route("0", "1", large, {}, 4 << 20).engine, Engine::copy_engine);
  EXPECT_EQ(topology.route("0", "0", large, {}, 4 << 20).engine, Engine::kernel);
}

TEST_F(MeshRoute, AMeasurementOverridesTheEstimate) {
  topology.record({.src = "0", .dst = "4", .nbytes = large, .gb_per_s = 25});
  const GpuRoute measured = topology.route("0", "4", large);
  EXPECT_EQ(measured.bandwidth->gb_per_s, 25);
  EXPECT_EQ(measured.bandwidth->source, Bandwidth::Source::measured);

  topology.record({.src = "0", .dst = "4", .nbytes = large, .gb_per_s = 0.8});
  EXPECT_EQ(topology.route("0", "4", large).kind, RouteKind::staged);
  EXPECT_TRUE(says(topology.route("0", "4", large), "0.8 GB/s (measured), it is slower than staging"));
  EXPECT_EQ(topology.route("4", "0", large).kind, RouteKind::direct);

  topology.record({.src = "2", .dst = "3", .nbytes = large, .gb_per_s = 30});
  EXPECT_EQ(topology.route("0", "3", large).hops[1], "GPU1");
  topology.record({.src = "0", .dst = "3", .route = RouteKind::relay, .nbytes = large, .gb_per_s = 41});
  EXPECT_EQ(topology.route("0", "3", large).bandwidth->gb_per_s, 41);
}

TEST_F(MeshRoute, TheWidestPathHasTheFastestSlowestLink) {
  const WidestPath around = topology.widest_path("0", "1").value();
  EXPECT_EQ(around.hops, (Names{"GPU0", "GPU2", "GPU3", "GPU1"}));
  EXPECT_EQ(around.bandwidth->gb_per_s, topology.link("0", "2").bandwidth->gb_per_s);
  EXPECT_EQ(topology.widest_path("0", "1", {.relays = {{2}}})->hops, (Names{"GPU0", "GPU1"}));
  EXPECT_EQ(topology.widest_path("3", "4")->hops, (Names{"GPU3", "GPU4"}));
  EXPECT_FALSE(topology.widest_path("3", "4", {.max_peer_class = LinkClass::nvlink}));
  EXPECT_EQ(topology.widest_path("3", "3")->hops, Names{"GPU3"});
}

TEST_F(MeshRoute, BadArgumentsAreRefused) {
  EXPECT_THROW(topology.route("0", "GPU9", large), std::invalid_argument);
  EXPECT_THROW(topology.route("0", "1", large, {.relays = {{9}}}), std::invalid_argument);
  EXPECT_THROW(topology.route("0", "1", large, {.relays = {{-1}}}), std::invalid_argument);
  EXPECT_THROW(topology.route("0", "1", large, {.max_peer_class = LinkClass::unknown}),
               std::invalid_argument);
  EXPECT_THROW(topology.route("0", "1", large, {}, 0), std::invalid_argument);
  EXPECT_THROW(two_sockets(100'000).route("0", "mlx5_0", large), std::invalid_argument);
}

TEST(NicRoute, TheNicsAreTakenOnlyWhereTheyBeatTheWayAcrossTheSockets) {
  const Routing near_peers{.max_peer_class = LinkClass::phb};
  const GpuRoute around = two_sockets(400'000).route("0", "1", large, near_peers);
  EXPECT_EQ(around.kind, RouteKind::staged);
  EXPECT_EQ(around.hops, (Names{"GPU0", "NIC0", "NIC1", "GPU1"}));
  EXPECT_EQ(around.bandwidth->gb_per_s, 26);

  const GpuRoute slow = two_sockets(100'000).route("0", "1", large, near_peers);
  EXPECT_EQ(slow.hops[1], "host");
  EXPECT_TRUE(says(slow, "not by the NICs: at 12.5 GB/s"));
  EXPECT_TRUE(says(two_sockets(400'000, false).route("0", "1", large, near_peers), "no GPUDirect"));
  EXPECT_EQ(two_sockets(400'000).route("0", "1", small, near_peers).hops[1], "host");

  Topology slow_sockets = two_sockets(100'000);
  EXPECT_EQ(slow_sockets.route("0", "1", large).kind, RouteKind::direct);
  slow_sockets.record({.src = "0", .dst = "1", .nbytes = large, .gb_per_s = 6});
  slow_sockets.record({.src = "0", .dst = "1", .route = RouteKind::staged, .nbytes = large, .gb_per_s = 6});
  EXPECT_EQ(slow_sockets.route("0", "1", large).hops[1], "NIC0");
}

TEST(NicRoute, NeighboursShareTheirNearestNics) {
  const Topology topology = Topology::parse(R"(
      GPU0  GPU1  GPU2  NIC0  NIC1  NIC2
GPU0   X    PIX   SYS   SYS   PXB   PXB
GPU1  PIX    X    SYS   SYS   PXB   PXB
GPU2  SYS   SYS    X    NODE  SYS   SYS
NIC0  SYS   SYS   NODE   X    SYS   SYS
NIC1  PXB   PXB   SYS   SYS    X    PIX
NIC2  PXB   PXB   SYS   SYS   PIX    X
)");
  const NearestNic first = topology.nearest_nic("GPU0").value();
  EXPECT_EQ(first.nic, "NIC1");
  EXPECT_EQ(first.link_class, LinkClass::pxb);
  EXPECT_FALSE(first.bandwidth);
  EXPECT_TRUE(says(first, "not NIC0: its class is SYS"));
  EXPECT_EQ(topology.nearest_nic("GPU1")->nic, "NIC2");
  EXPECT_EQ(topology.nearest_nic("GPU2")->nic, "NIC0");
  EXPECT_FALSE(Topology::parse(mesh).nearest_nic("GPU0"));
}

/// Sets an environment variable for a scope.
class Variable {
 public:
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;
  ~Variable() { unsetenv(name_); }

 private:
  const char* name_;
};

TEST(RoutingOptions, TheEnvironmentFillsWhatIsUnsetButLeavesPureRoutesAlone) {
  const Variable variables[] = {{"PEERLANE_PREFER_NVLINK", "off"},  {"PEERLANE_MAX_PEER_CLASS", "none"},
                                {"PEERLANE_MIN_PEER_SIZE", "4096"}, {"PEERLANE_PEER_MODE", "read"},
                                {"PEERLANE_RELAYS", "1, cuda:3"},   {"PEERLANE_TRIAL_TIMEOUT", "0.5"}};
  EXPECT_EQ(
      with_defaults({}),
      (Routing{false, LinkClass::self, 4096, PeerMode::read, {{1, 3}}, std::chrono::milliseconds(500)}));
  EXPECT_EQ(with_defaults({.peer_mode = PeerMode::write}).peer_mode, PeerMode::write);
  EXPECT_EQ(Topology::parse(mesh).route("0", "1", large).kind, RouteKind::direct);
}

TEST(RoutingOptions, ABadVariableIsNamed) {
  for (const auto& [name, value] : {std::pair{"PEERLANE_MAX_PEER_CLASS", "unknown"},
                                    {"PEERLANE_MIN_PEER_SIZE", "-1"},
                                    {"PEERLANE_PEER_MODE", "push"},
                                    {"PEERLANE_RELAYS", "1,x"},
                                    {"PEERLANE_RELAYS", "-2"},
                                    {"PEERLANE_TRIAL_TIMEOUT", "0"},
                                    {"PEERLANE_TRIAL_TIMEOUT", "nan"}}) {
    const Variable variable(name, value);
    try {
      with_defaults({});
      ADD_FAILURE() << name << "=" << value << " was taken";
    } catch (const std::invalid_argument& error) {
      EXPECT_NE(std::string_view(error.what()).find(name), std::string_view::npos) << error.what();
    }
  }
}

}  // namespace
}  // namespace peerlane
