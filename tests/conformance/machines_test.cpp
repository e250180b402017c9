// Copies between two GPUs of each kind of machine, against the reference. The simulated driver shows which
// way the bytes really went, whatever the route says.

#include <algorithm>
#include <thread>

#include "conformance/checks.hpp"
#include "sim/hooks.hpp"
#include "support/conversation.hpp"
#include "support/machines.hpp"

namespace peerlane::test {
namespace {

using enum Memory;

/// The GPUs whose memory the bytes pass, from the near one to the far one, by their indices in the machine.
/// Where two follow each other, the bytes must go straight between them; and nowhere else.
using Hops = std::vector<int>;
constexpr int host = sim::host_memory;
constexpr int elsewhere = sim::other_machine;

struct Trip {
  Wiring wiring;
  Lane lane;
  Hops hops;
  bool is_fallback = false;
  Routing routing{};
};

/// What crossed between GPUs since the last look, by the work of either process.
class Crossings {
 public:
  explicit Crossings(FarSite& far)
      : traffic_{sim::take_traffic(), far.call([](Site&) { return sim::take_traffic(); })} {}

  testing::AssertionResult follow(Hops hops, Direction direction, std::uint64_t bytes) const {
    if (direction == Direction::get) std::ranges::reverse(hops);
    if (traffic_[0].staged_by_driver + traffic_[1].staged_by_driver > 0)
      return testing::AssertionFailure() << "the driver staged a copy for lack of access";
    for (int from = 0; from <= elsewhere; ++from) {
      for (int to = 0; to <= elsewhere; ++to) {
        if (from == to || from == host || to == host) continue;
        const auto is_this_hop = [&](int a, int b) { return a == from && b == to; };
        const bool is_due = std::ranges::adjacent_find(hops, is_this_hop) != hops.end();
        if (const std::uint64_t moved = between(from, to); is_due ? moved < bytes : moved > 0)
          return testing::AssertionFailure()
                 << moved << " of " << bytes << " bytes went straight from " << from << " to " << to;
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  std::uint64_t between(int from, int to) const {
    std::uint64_t bytes = 0;
    for (const sim::Traffic& traffic : traffic_) {
      if (to != elsewhere) bytes += traffic.read(to, from);
      if (from != elsewhere) bytes += traffic.written(from, to);
    }
    return bytes;
  }

  std::array<sim::Traffic, 2> traffic_;
};

/// The contexts of this process must be on those of `gpus` alone.
void expect_contexts_within(const Hops& gpus) {
  std::uint64_t others = sim::counters().contexts_ever;
  for (const int gpu : gpus) others &= ~(std::uint64_t{1} << gpu);
  EXPECT_EQ(others, 0U) << "a CUDA context was made on a GPU that nobody named";
}

void check_shapes(const Trip& trip) {
  Link link(trip.wiring, {}, {.routing = trip.routing});
  Checks check(link, trip.lane, trip.is_fallback);
  // A pair's trials cross it too, so they come first.
  for (const Direction direction : directions)
    ASSERT_NO_FATAL_FAILURE(check.copy(copy_shape("contiguous"), direction));
  const Crossings of_trials(link.far);
  for (const Direction direction : directions) {
    for (const char* name :
         {"contiguous and odd", "paged head slice", "every alignment", "transpose", "list", "one byte"}) {
      SCOPED_TRACE(testing::Message() << direction << " of " << name);
      ASSERT_NO_FATAL_FAILURE(check.copy(copy_shape(name), direction));
      EXPECT_TRUE(Crossings(link.far).follow(trip.hops, direction, copy_shape(name).nbytes));
    }
    const CopyShape& paged = copy_shape("paged head slice");
    ASSERT_NO_FATAL_FAILURE(check.plan(paged, direction));
    if (trip.wiring.path != Path::one_context) {
      ASSERT_NO_FATAL_FAILURE(check.notice(paged, direction));
    }
    EXPECT_TRUE(Crossings(link.far).follow(trip.hops, direction, 2 * paged.nbytes));
  }
}

/// More than the buffers of a pipeline hold, so that each is used again; and not a whole number of them.
void check_large_copies(const Trip& trip) {
  constexpr std::int64_t row = 64 * kib + 16;
  constexpr std::int64_t rows = 290;
  const Selection all = tensor_at(0, {rows, row});
  Link link(trip.wiring, {rows * row, 1}, {.routing = trip.routing});
  const Bytes bytes = link.near.arena.fill(1);
  const View near = link.near.view(all);
  const View far = link.open(all);
  const std::vector<std::int64_t> order = scattered(rows, rows, 1);
  const Crossings before(link.far);
  for (const Direction direction : {Direction::put, Direction::get}) {
    if (direction == Direction::get) link.near.arena.set(0);
    ASSERT_TRUE(succeeds(link.copy(direction, near, far.take(0, order))));
    EXPECT_TRUE(Crossings(link.far).follow(trip.hops, direction, rows * row));
  }
  EXPECT_TRUE(same_bytes(link.near.arena.read(), bytes));
}

void check_messages(const Trip& trip) {
  Conversation both(trip.wiring, mib, {.routing = trip.routing});
  EXPECT_TRUE(both.delivers(both.near, both.far, slot(0, small), slot(1)));
  EXPECT_TRUE(both.delivers(both.near, both.far, slot(2, large), slot(3)));
  const Crossings before(both.far.site());
  EXPECT_TRUE(both.delivers(both.far, both.near, slot(4, large), slot(5)));
  EXPECT_TRUE(Crossings(both.far.site()).follow(trip.hops, Direction::get, large));
}

/// The first trip is also made with a large copy, and the last with messages.
void check_trips(const std::vector<Trip>& trips) {
  for (const Trip& trip : trips) {
    SCOPED_TRACE(testing::Message() << trip.wiring << ", cuda:" << trip.wiring.near_gpu
                                    << " and cuda:" << trip.wiring.far_gpu);
    check_shapes(trip);
    if (&trip == &trips.front()) check_large_copies(trip);
    if (&trip == &trips.back()) check_messages(trip);
  }
}

/// Of a copy of 1000 bytes, which must succeed.
Route route_of(Link& link, Direction direction) {
  const Selection block = tensor_at(64, {1000});
  const Transfer copy = link.copy(direction, link.near.view(block), link.open(block));
  EXPECT_TRUE(succeeds(copy));
  return copy.route();
}

Machines one(const std::string& machine, const std::string& faults = "") {
  return {.both = {{"PEERLANE_SIM_MACHINE", machine}, {"PEERLANE_SIM_FAULTS", faults}}};
}

Machines seen_as(Machines machines, const std::string& near, const std::string& far) {
  machines.near["CUDA_VISIBLE_DEVICES"] = near;
  machines.far["CUDA_VISIBLE_DEVICES"] = far;
  return machines;
}

TEST(GpuMachines, AnNvSwitchNodeCopiesDirectly) {
  run_on(one("nvswitch"), [] {
    check_trips({{{Path::cuda_ipc, gpu, gpu, 1, 6}, Lane::cuda_ipc, {1, 6}},
                 {{Path::cuda_ipc, gpu_pool, gpu_chunks, 1, 6}, Lane::cuda_ipc, {1, 6}},
                 {{Path::cuda_ipc, gpu_chunks, gpu_allocated, 1, 6}, Lane::cuda_ipc, {1, 6}}});
    expect_contexts_within({1});
    check_trips({{{Path::one_context, gpu, gpu, 1, 6}, Lane::local, {1, 6}},
                 {{Path::one_context, gpu_pool, gpu_chunks, 1, 6}, Lane::local, {1, 6}},
                 {{Path::two_contexts, gpu_allocated, gpu_pool, 1, 6}, Lane::local, {1, 6}}});
    expect_contexts_within({1, 6});
  });
}

TEST(GpuMachines, ACubeMeshRelaysBetweenGpusThatNoLinkJoins) {
  run_on(one("cube_mesh"), [] {
    const Routing by_4{.relays = {{4}}};
    check_trips({{{Path::one_context, gpu, gpu, 0, 5}, Lane::local, {0, 4, 5}, false, by_4},
                 {{Path::two_contexts, gpu_pool, gpu_chunks, 0, 5}, Lane::local, {0, 4, 5}, false, by_4},
                 {{Path::one_context, gpu, gpu, 0, 4}, Lane::local, {0, 4}},
                 {{Path::cuda_ipc, gpu_chunks, gpu_allocated, 0, 5}, Lane::cuda_ipc, {0, 4, 5}, false, by_4},
                 {{Path::cuda_ipc, gpu, gpu, 0, 5}, Lane::cuda_ipc, {0, 4, 5}, false, by_4}});
    expect_contexts_within({0, 4, 5});
  });
}

TEST(GpuMachines, ABoxWithoutPeerAccessStagesThroughTheHost) {
  run_on(one("no_peer_access"), [] {
    check_trips({{{Path::cuda_ipc, gpu, gpu, 0, 1}, Lane::shm, {0, host, 1}}});
    expect_contexts_within({0});
    check_trips({{{Path::one_context, gpu, gpu, 0, 1}, Lane::local, {0, host, 1}},
                 {{Path::two_contexts, gpu_pool, gpu_chunks, 0, 1}, Lane::local, {0, host, 1}}});
  });
}

TEST(GpuMachines, APairThatClaimsAccessAndCorruptsIsStagedWithAWarning) {
  run_on(one("pcie", "corrupt:0-1"), [] {
    const CapturedLog log;
    const Routing no_relay{.relays = std::vector<int>{}};
    check_trips({{{Path::cuda_ipc, gpu, gpu, 0, 1}, Lane::shm, {0, host, 1}, true, no_relay}});
    check_trips({{{Path::one_context, gpu, gpu, 0, 1}, Lane::local, {0, host, 1}, true, no_relay},
                 {{Path::one_context, gpu_chunks, gpu_pool, 0, 1}, Lane::local, {0, host, 1}, true, no_relay},
                 {{Path::two_contexts, gpu, gpu, 0, 2}, Lane::local, {0, 2}, false, no_relay}});
    EXPECT_GT(log.count("corrupt"), 0) << log.text();
  });
}

TEST(GpuMachines, ProcessesThatNumberTheGpusDifferentlyMatchThemByUuid) {
  // Each calls another GPU cuda:0. No link joins the machine's 4 and 2, so a mistaken number shows.
  run_on(seen_as(one("cube_mesh"), "4,0,2", "GPU-510000,GPU-510002,GPU-510004"), [] {
    check_trips({{{Path::cuda_ipc, gpu, gpu, 0, 0}, Lane::cuda_ipc, {4, 0}},
                 {{Path::cuda_ipc, gpu, gpu_chunks, 0, 2}, Lane::cuda_ipc, {4}},
                 {{Path::cuda_ipc, gpu, gpu_pool, 0, 2}, Lane::cuda_ipc, {4}},
                 {{Path::cuda_ipc, gpu, gpu_allocated, 1, 1}, Lane::cuda_ipc, {0, 2}}});
    expect_contexts_within({4, 0});
  });
}

TEST(GpuMachines, AGpuThatOnlyThePeerSeesIsMappedOverNvLink) {
  run_on(seen_as(one("nvswitch"), "3", "5"), [] {
    check_trips({{{Path::cuda_ipc, gpu, gpu}, Lane::cuda_ipc, {3, 5}},
                 {{Path::cuda_ipc, gpu, gpu_pool}, Lane::cuda_ipc, {3, 5}},
                 {{Path::cuda_ipc, pinned, gpu}, Lane::shm, {host, 5}},
                 {{Path::cuda_ipc, gpu, gpu_chunks}, Lane::cuda_ipc, {3, 5}}});
  });
}

TEST(GpuMachines, AGpuThatOnlyThePeerSeesIsTriedFirstOverPcie) {
  run_on(seen_as(one("pcie", "corrupt:0-1"), "0", "1,2"), [] {
    check_shapes({{Path::cuda_ipc, gpu, gpu, 0, 0}, Lane::shm, {0, host, 1}, true});
    check_shapes({{Path::cuda_ipc, gpu, gpu, 0, 1}, Lane::cuda_ipc, {0, 2}});
  });
}

TEST(GpuMachines, TwoMachinesOfOneNvLinkDomainMapByFabricHandle) {
  run_on(nvlink_domain(), [] {
    check_trips({{{Path::cuda_ipc, gpu, gpu_allocated, 1, 1}, Lane::cuda_ipc, {1, elsewhere}},
                 {{Path::cuda_ipc, gpu, gpu, 1, 2}, Lane::tcp, {1, host, elsewhere}},
                 {{Path::cuda_ipc, gpu, gpu_chunks, 1, 2}, Lane::tcp, {1, host, elsewhere}},
                 {{Path::cuda_ipc, gpu_fabric, gpu_fabric, 1, 2}, Lane::cuda_ipc, {1, elsewhere}}});
    expect_contexts_within({1});
  });
}

TEST(GpuMachines, StreamsOfTwoMachinesExchangeMessagesByFabricHandle) {
  run_on(nvlink_domain(), [] {
    Conversation both({Path::cuda_ipc, gpu_allocated, gpu_allocated}, mib, {.strict = true});
    for (int round = 0; round < 2; ++round) {
      // By the second, the receiver has come to rest.
      std::this_thread::sleep_for(round * 600ms);
      const Posted received = both.near.recv(slot(round), {.on_stream = true});
      EXPECT_TRUE(succeeds(both.far.send(slot(round, large), {.on_stream = true})));
      ASSERT_TRUE(succeeds(received));
      EXPECT_EQ(received.lane(), Lane::cuda_ipc);
      both.near.expect(slot(round), both.far.bytes(slot(round, large)));
      EXPECT_TRUE(both.matches_models());
    }
  });
}

TEST(GpuMachines, AFrozenOwnerOnAnotherMachineDoesNotHoldUpTheCaller) {
  run_on(nvlink_domain(), [] {
    const CapturedLog log;
    const Selection block = tensor_at(64, {1000});
    Link link({Path::cuda_ipc, gpu, gpu_allocated});
    link.fill(1);
    const View far = link.open(block);
    const View near = link.near.view(block);
    std::vector<View> near_parts;
    std::vector<View> far_parts;
    for (std::int64_t from = 0; from < 1000; from += 100) {
      near_parts.push_back(near.slice(0, from, from + 100));
      far_parts.push_back(far.slice(0, from, from + 100));
    }
    link.far.process().freeze();
    const auto start = std::chrono::steady_clock::now();
    const Transfer slow = link.near.context.copy(near_parts, far_parts);
    EXPECT_LT(std::chrono::steady_clock::now() - start, 8s) << "it waited a second for each part";
    link.far.process().thaw();
    ASSERT_TRUE(succeeds(slow));
    EXPECT_EQ(slow.lane(), Lane::tcp);
    EXPECT_EQ(log.count("did not renew the lease"), 1) << log.text();
    link.expect_copied(Direction::get, block, block);
    EXPECT_TRUE(link.matches_models());
    Checks(link, Lane::cuda_ipc).copy(copy_shape("contiguous"), Direction::put);
  });
}

TEST(GpuMachines, MachinesOfTwoNvLinkDomainsFindThatOutByTrying) {
  Machines machines = nvlink_domain();
  machines.far["PEERLANE_SIM_CLIQUE"] = "2";
  run_on(machines, [] {
    const CapturedLog log;
    check_shapes({{Path::cuda_ipc, gpu, gpu_allocated}, Lane::tcp, {0, host, elsewhere}});
    EXPECT_EQ(log.count(), 0) << log.text();

    Link link({Path::cuda_ipc, gpu, gpu_allocated}, {4 * kib, 1}, {.strict = true});
    EXPECT_NE(to_string(route_of(link, Direction::get)).find("IMEX channel"), std::string::npos);
    sim::fail("cuMemImportFromShareableHandle");
    EXPECT_EQ(route_of(link, Direction::put).lane, Lane::tcp);
    EXPECT_EQ(sim::counters().injected_failures, 0U) << "it tried again for a new region";
  });
}

TEST(GpuMachines, AFailedImportWithinOneNvLinkDomainIsAFallback) {
  run_on(nvlink_domain(), [] {
    const CapturedLog log;
    Link link({Path::cuda_ipc, gpu, gpu_allocated});
    sim::set_fabric(false);
    EXPECT_TRUE(route_of(link, Direction::get).fallback);
    EXPECT_EQ(log.count("IMEX channel"), 1) << log.text();
  });
}

TEST(GpuMachines, ACopyByFabricHandleObeysTheOptionsAndLeavesMostSms) {
  run_on(nvlink_domain(), [] {
    const Wiring wiring{Path::cuda_ipc, gpu, gpu_allocated};
    const auto expect_lanes = [&](const Routing& routing, Lane get, Lane put) {
      Link link(wiring, {4 * kib, 1}, {.strict = true, .routing = routing});
      EXPECT_EQ(route_of(link, Direction::get).lane, get);
      EXPECT_EQ(route_of(link, Direction::put).lane, put);
    };
    expect_lanes({.max_peer_class = LinkClass::self}, Lane::tcp, Lane::tcp);
    expect_lanes({.min_peer_size = 1001}, Lane::tcp, Lane::tcp);
    expect_lanes({.min_peer_size = 1000}, Lane::cuda_ipc, Lane::cuda_ipc);
    expect_lanes({.peer_mode = PeerMode::read}, Lane::cuda_ipc, Lane::tcp);
    expect_lanes({.peer_mode = PeerMode::write}, Lane::tcp, Lane::cuda_ipc);

    Link link(wiring, {8 * mib, 1});
    const Selection strided = tensor_at(0, {2 * kib, 4 * kib}).slice(1, 0, 2 * kib);
    EXPECT_TRUE(succeeds(link.copy(Direction::get, link.near.view(strided), link.open(strided))));
    EXPECT_LE(sim::counters().last_grid_blocks, 32U);
  });
}

}  // namespace
}  // namespace peerlane::test
