// Asking about peer access, switching it, trying it, and measuring it.

#include <thread>

#include "sim/hooks.hpp"
#include "support/gpu_calls.hpp"
#include "support/machines.hpp"
#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

using Outcome = PeerTrial::Outcome;

const Selection bytes = tensor_at(64, {4000});
constexpr Wiring from_1_to_0{Path::one_context, Memory::gpu, Memory::gpu, 0, 1};

void on(const std::string& machine, const std::function<void()>& body) {
  run_on({.both = {{"PEERLANE_SIM_MACHINE", machine}}}, body);
}

bool driver_has_enabled(int gpu, int peer) { return (sim::counters().peer_access.at(gpu) >> peer & 1) != 0; }

void as_the_application_would(const char* call, int gpu, int peer) {
  void* const peer_context = [&] {
    const gpu::Select select(peer);
    return gpu::primary_context();
  }();
  const gpu::Select select(gpu);
  gpu::call_in_context(call, peer_context, 0U);
}

/// Makes a get, and checks its bytes.
Route route_of_a_get(Link& link) {
  static std::uint64_t seed = 0;
  link.fill(++seed);
  const Transfer get = link.copy(Direction::get, link.near.view(bytes), link.open(bytes));
  EXPECT_TRUE(succeeds(get));
  link.expect_copied(Direction::get, bytes, bytes);
  EXPECT_TRUE(link.matches_models());
  return get.route();
}

TEST(PeerAccess, NeedsNoGpuToAnswer) {
  const int absent = gpu_count() + 1;
  EXPECT_TRUE(can_access_peer(0, 0));
  EXPECT_FALSE(can_access_peer(0, absent));
  EXPECT_FALSE(peer_access_enabled(0, absent));
  EXPECT_TRUE(throws<Unsupported>([&] { enable_peer_access(0, absent); }));
  EXPECT_TRUE(throws<Unsupported>([&] { try_peer_access(0, absent); }));
  EXPECT_TRUE(throws<Unsupported>([&] { measure_bandwidth(0, absent); }));
  EXPECT_TRUE(throws<std::invalid_argument>([] { can_access_peer(-1, -1); }, {"negative"}));
  EXPECT_TRUE(throws<std::invalid_argument>([] { measure_bandwidth(0, 1, {.size = 0}); }, {"size"}));
  EXPECT_TRUE(throws<std::invalid_argument>([] { measure_bandwidth(0, 1, {.repeats = 0}); }, {"repeats"}));
}

TEST(GpuPeerAccess, TheDriversAnswerIsKeptAndItsFailureIsMentionedOnce) {
  on("cube_mesh", [] {
    const CapturedLog log;
    EXPECT_TRUE(can_access_peer(0, 4));
    EXPECT_FALSE(can_access_peer(0, 5));
    sim::fail("cuDeviceCanAccessPeer");
    EXPECT_TRUE(can_access_peer(0, 4));
    clear_cache();
    std::vector<std::jthread> askers(4);
    for (std::jthread& asker : askers) asker = std::jthread([] { EXPECT_FALSE(can_access_peer(0, 4)); });
    askers.clear();
    EXPECT_EQ(log.count(), 1) << log.text();
    sim::fail("");
    clear_cache();
    EXPECT_TRUE(can_access_peer(0, 4));
    EXPECT_FALSE(peer_access_enabled(0, 4));
    EXPECT_TRUE(throws<Unsupported>([] { enable_peer_access(0, 5); }, {"cuda:0", "cuda:5"}));
    disable_peer_access();
    EXPECT_EQ(sim::counters().contexts_ever, 0U);
  });
}

TEST(GpuPeerAccess, IsSwitchedByDirectionOrForAllAndTheApplicationsOwnStays) {
  on("bridged", [] {
    as_the_application_would("cuCtxEnablePeerAccess", 2, 3);
    EXPECT_TRUE(peer_access_enabled(2, 3));
    for (int again = 0; again < 2; ++again) enable_peer_access(0, 1);
    EXPECT_TRUE(peer_access_enabled(0, 1) && driver_has_enabled(0, 1));
    EXPECT_FALSE(peer_access_enabled(1, 0) || peer_access_enabled());
    disable_peer_access(0, 1);
    EXPECT_FALSE(peer_access_enabled(0, 1) || driver_has_enabled(0, 1));

    EXPECT_EQ(enable_peer_access(), 12);
    EXPECT_TRUE(peer_access_enabled());
    disable_peer_access();
    EXPECT_EQ(sim::counters().peer_access, (std::array<std::uint64_t, sim::max_gpus>{0, 0, 1 << 3}));
    EXPECT_TRUE(peer_access_enabled(2, 3));
    EXPECT_FALSE(gpu::has_current_context());
  });
}

TEST(GpuPeerAccess, DisablingWaitsForTransfersAndThenKeepsCopiesOff) {
  on("bridged", [] {
    StreamedLink link(from_1_to_0);
    const Plan plan = link.near.context.plan(link.near.view(bytes), link.open(bytes));
    gpu::Stall stall(link.stream);
    const Transfer held_up = plan.start(link.on_stream());
    EXPECT_TRUE(throws<StillInUse>([] { disable_peer_access(moment); }));
    EXPECT_TRUE(driver_has_enabled(0, 1) && driver_has_enabled(1, 0));
    stall.release();
    disable_peer_access(1, 0);
    EXPECT_TRUE(succeeds(held_up));
    EXPECT_TRUE(throws<Revoked>([&] { plan.start(); }, {"disabled"}));
    EXPECT_TRUE(route_of_a_get(link).method.starts_with("direct: pulled by cuda:0"));

    disable_peer_access(0, 1);
    const Route staged = route_of_a_get(link);
    EXPECT_TRUE(staged.method.starts_with("staged"));
    EXPECT_FALSE(staged.fallback);
    EXPECT_NE(to_string(staged).find("enable_peer_access"), std::string::npos) << to_string(staged);
    EXPECT_EQ(try_peer_access(0, 1).outcome, Outcome::unsupported);
    enable_peer_access(1, 0);
    EXPECT_TRUE(route_of_a_get(link).method.starts_with("direct: pushed by cuda:1"));

    as_the_application_would("cuCtxDisablePeerAccess", 1, 0);
    sim::take_traffic();
    route_of_a_get(link);
    EXPECT_EQ(sim::take_traffic().written(1, 0), 4000U);
  });
}

TEST(GpuPeerTrial, CrossesTheLinkByBothEnginesAndFindsEachFault) {
  on("pcie", [] {
    EXPECT_EQ(try_peer_access(0, 1).outcome, Outcome::passed);
    const sim::Traffic traffic = sim::take_traffic();
    for (const auto* table :
         {&traffic.engine_read, &traffic.engine_written, &traffic.kernel_read, &traffic.kernel_written}) {
      EXPECT_GT((*table)[0][1], 0U);
    }
    EXPECT_EQ(traffic.staged_by_driver + traffic.read(1, 0) + traffic.written(1, 0), 0U);

    EXPECT_EQ(try_peer_access(0, 4).outcome, Outcome::passed);
    sim::set_faults("corrupt_reads:0>2,corrupt_writes:0>3,stall:0>4");
    EXPECT_NE(try_peer_access(0, 2).detail.find("cuda:0 read the memory of cuda:2"), std::string::npos);
    EXPECT_EQ(try_peer_access(2, 0).outcome, Outcome::passed);
    EXPECT_EQ(try_peer_access(0, 3).outcome, Outcome::corrupted);
    sim::fail("cuCtxEnablePeerAccess:711");
    EXPECT_EQ(try_peer_access(0, 5).outcome, Outcome::failed);
    sim::fail("");
    EXPECT_EQ(try_peer_access(0, 4, 500ms).outcome, Outcome::stalled);
    sim::set_faults("");
  });
}

TEST(GpuPeerTrial, CopiesGoByItsVerdictEvenOverNvLinkUntilTheCacheIsCleared) {
  on("bridged", [] {
    const CapturedLog log;
    Link link(from_1_to_0);
    EXPECT_FALSE(route_of_a_get(link).fallback);
    sim::set_faults("corrupt:0-1");
    EXPECT_EQ(try_peer_access(0, 1).outcome, Outcome::corrupted);
    EXPECT_TRUE(route_of_a_get(link).fallback);
    sim::set_faults("");
    EXPECT_TRUE(route_of_a_get(link).fallback);
    EXPECT_EQ(log.count("corrupted"), 1) << log.text();
    clear_cache();
    EXPECT_FALSE(route_of_a_get(link).fallback);
  });
}

TEST(GpuMeasurement, CopiesForRealAndIsKeptWithTheTopology) {
  on("cube_mesh", [] {
    EXPECT_EQ(measure_bandwidth(0, 5, {.size = 8, .routing = {.relays = {{4}}}}).route, RouteKind::relay);
    sim::take_traffic();
    const Measurement one_way = measure_bandwidth(0, 1, {.size = mib, .repeats = 2});
    EXPECT_EQ(one_way.route, RouteKind::direct);
    EXPECT_GT(one_way.gb_per_s, 0);
    sim::Traffic traffic = sim::take_traffic();
    EXPECT_EQ(traffic.direct(0, 1), 3 * mib);
    EXPECT_EQ(traffic.direct(1, 0), 0U);

    EXPECT_TRUE(measure_bandwidth(0, 1, {.size = mib, .repeats = 1, .both_ways = true}).both_ways);
    traffic = sim::take_traffic();
    EXPECT_EQ(traffic.direct(0, 1), 2 * mib);
    EXPECT_EQ(traffic.direct(1, 0), 2 * mib);
    measure_bandwidth(0, 1, {.size = 8});
    EXPECT_EQ(measure_bandwidth(0, 0, {.size = 8}).route, RouteKind::direct);

    const Topology saved = Topology::parse(Topology::discover().to_json());
    const Bandwidth kept = saved.link("GPU0", "GPU1").bandwidth.value();
    EXPECT_EQ(kept.source, Bandwidth::Source::measured);
    EXPECT_DOUBLE_EQ(kept.gb_per_s, one_way.gb_per_s);
    EXPECT_NE(saved.link("GPU1", "GPU0").bandwidth->source, Bandwidth::Source::measured);

    sim::set_faults("corrupt:0-1");
    EXPECT_TRUE(throws<Error>([] { measure_bandwidth(0, 1, {.size = 64 * kib}); }, {"arrived wrong"}));
  });
}

}  // namespace
}  // namespace peerlane::test
