// Options, the choice of a route, and what is reported about it.

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include "sim/hooks.hpp"
#include "support/link.hpp"

namespace peerlane::test {
namespace {

const Selection rows = tensor_at(64, {4, 1000});

bool has_reason(const Route& route, std::string_view word) {
  return std::ranges::any_of(route.reasons,
                             [&](const std::string& line) { return line.find(word) != std::string::npos; });
}

/// The options of a context that is made with one variable set, in a process that has no other threads.
Options options_with(const std::string& variable, const std::string& value, const Options& given = {}) {
  return Process().call(
      [](const std::string& name, const std::string& text, const Options& options) {
        setenv(name.c_str(), text.c_str(), 1);
        return Context(options).options();
      },
      variable, value, given);
}

TEST(ContextOptions, HaveDefaults) {
  const Options options = Context().options();
  EXPECT_EQ(options.listen, "local");
  EXPECT_EQ(options.lanes, (std::vector{Lane::local, Lane::cuda_ipc, Lane::shm, Lane::rdma, Lane::tcp}));
  EXPECT_EQ(options.strict, false);
  EXPECT_EQ(options.peer_timeout, 10s);
  EXPECT_GE(options.threads, 2);
  EXPECT_LE(options.threads, 8);
}

TEST(ContextOptions, ComeFromTheEnvironmentUnlessGiven) {
  EXPECT_EQ(options_with("PEERLANE_LISTEN", "127.0.0.1:0").listen, "127.0.0.1:0");
  EXPECT_EQ(options_with("PEERLANE_LANES", "shm,tcp").lanes, (std::vector{Lane::shm, Lane::tcp}));
  EXPECT_EQ(options_with("PEERLANE_STRICT", "1").strict, true);
  EXPECT_EQ(options_with("PEERLANE_PEER_TIMEOUT", "2.5").peer_timeout, 2500ms);
  EXPECT_EQ(options_with("PEERLANE_THREADS", "3").threads, 3);
  EXPECT_EQ(options_with("PEERLANE_THREADS", "3", {.threads = 5}).threads, 5);
}

TEST(ContextOptions, BadValuesAreRefusedByName) {
  for (const char* variable :
       {"PEERLANE_LANES", "PEERLANE_STRICT", "PEERLANE_PEER_TIMEOUT", "PEERLANE_THREADS"}) {
    EXPECT_TRUE(throws<std::runtime_error>([&] { options_with(variable, "2 many"); }, {variable}));
  }
  for (const Options& options : {Options{.threads = 0}, Options{.peer_timeout = 0s},
                                 Options{.peer_timeout = -1s}, Options{.listen = "127.0.0.1:99999"}}) {
    EXPECT_TRUE(throws<std::invalid_argument>([&] { const Context context(options); }));
  }
}

TEST(ContextOptions, ListenTakesAnInterfaceOrAnAddress) {
  for (const char* listen : {"lo", "127.0.0.1:0"}) {
    FarSite far(Place::other_process, Memory::pageable, {.listen = listen, .lanes = {{Lane::tcp}}});
    far.fill(1);
    Context context;
    EXPECT_TRUE(
        same_bytes(contents(context.open(far.share(tensor_at(0, {100})), patience)), random_bytes(100, 1)));
  }
}

TEST(Routes, TheFastestLaneIsTheDefault) {
  Site near;
  for (const auto& [place, lane] :
       {std::pair(Place::this_process, Lane::local), std::pair(Place::other_process, Lane::shm)}) {
    FarSite far(place, Memory::allocated);
    const Route route =
        near.context.plan(near.view(rows), near.context.open(far.share(rows), patience)).route();
    EXPECT_EQ(route.lane, lane);
    EXPECT_FALSE(route.fallback);
    EXPECT_NE(route.method, "");
  }
}

TEST(Routes, SayWhyNoFasterLaneWasTaken) {
  Site near(Memory::pageable, {.strict = true});
  FarSite far;
  near.context.connect(far.address(), {.lanes = {{Lane::tcp}}});
  const Transfer get = near.context.copy(near.view(rows), near.context.open(far.share(rows), patience));
  ASSERT_TRUE(succeeds(get));
  const Route route = get.route();
  EXPECT_EQ(route.lane, Lane::tcp);
  EXPECT_FALSE(route.fallback) << "a lane that was asked for is no fallback";
  EXPECT_TRUE(has_reason(route, "shm")) << to_string(route);
  EXPECT_TRUE(to_string(route).starts_with("tcp"));
  for (const std::string& line : route.reasons) EXPECT_NE(to_string(route).find(line), std::string::npos);
}

TEST(Routes, ANarrowedConnectionDoesNotSlowTokensWhileThereIsAnother) {
  for (const bool narrowed_first : {false, true}) {
    Site near;
    FarSite far;
    if (narrowed_first) near.context.connect(far.address(), {.lanes = {{Lane::tcp}}});
    near.context.connect(far.address());
    near.context.connect(far.address(), {.lanes = {{Lane::tcp}}});
    EXPECT_EQ(near.context.plan(near.view(rows), near.context.open(far.share(rows), patience)).lane(),
              Lane::shm);
  }
}

TEST(Routes, NearCopiesAreLocalWhateverTheLanes) {
  Site site(Memory::pageable, {.lanes = {{Lane::tcp}}});
  const View view = site.view(rows);
  EXPECT_EQ(site.context.plan(view.select(0, 0), view.select(0, 1)).lane(), Lane::local);
}

TEST(Routes, NoCommonLaneNamesBothLists) {
  Context context({.lanes = {{Lane::cuda_ipc, Lane::shm}}});
  FarSite far(Place::other_process, Memory::pageable, {.lanes = {{Lane::tcp}}});
  EXPECT_TRUE(
      throws<Unsupported>([&] { context.open(far.share(rows), patience); }, {"cuda_ipc", "shm", "tcp"}));
  EXPECT_TRUE(throws<Unsupported>([&] { context.connect(far.address()); }, {"cuda_ipc", "shm", "tcp"}));
}

TEST(Routes, CudaIpcAloneCannotReachHostMemory) {
  Site near(Memory::pageable, {.lanes = {{Lane::cuda_ipc}}});
  FarSite far;
  const View view = near.context.open(far.share(rows), patience);
  EXPECT_TRUE(throws<Unsupported>([&] { near.context.copy(near.view(rows), view); }, {"cuda_ipc"}));
}

TEST(Statistics, CountByLaneAndByPeer) {
  Link link({Path::network});
  link.fill(1);
  Context& context = link.near.context;
  const std::string token = link.far.share(rows);
  const View near = link.near.view(rows);
  const View far = context.open(token, patience);
  EXPECT_EQ(context.stats().total.transfers, 0U);
  context.copy(near, far).wait();
  context.copy(far.select(0, 0), near.select(0, 0)).wait();
  context.copy(near.slice(0, 0, 2), near.slice(0, 2, 4)).wait();
  link.far.revoke(token);
  EXPECT_TRUE(fails_with<Revoked>(context.copy(near, far)));

  const Stats stats = context.stats();
  const auto counts = [](const Tally& t) {
    return std::vector{t.bytes, t.transfers, t.failures, t.fallbacks};
  };
  using Counts = std::vector<std::uint64_t>;
  EXPECT_EQ(counts(stats.total), (Counts{7000, 3, 1, 0}));
  EXPECT_EQ(counts(stats.by_lane.at(Lane::local)), (Counts{2000, 1, 0, 0}));
  EXPECT_EQ(counts(stats.by_lane.at(Lane::tcp)), (Counts{5000, 2, 1, 0}));
  EXPECT_EQ(counts(stats.by_peer.at(far.peer()->id())), (Counts{5000, 2, 1, 0}));
  EXPECT_EQ(stats.by_peer.size(), 1U);
  EXPECT_GT(stats.total.average_bandwidth, 0);
  EXPECT_GE(stats.total.peak_bandwidth, stats.total.average_bandwidth);
  EXPECT_EQ(link.far.call([](Site& site) { return site.context.stats().total.transfers; }), 0U);
}

using GpuRoutes = GpuTest;

TEST_F(GpuRoutes, AProcessWithoutCudaReadsGpuMemoryAndStaysWithout) {
  Site owner(Memory::gpu);
  const Bytes memory = owner.arena.fill(1);
  FarSite reader(Place::fresh_process);
  const Bytes seen = reader.fetch(owner.view(rows).share());
  EXPECT_TRUE(same_bytes(seen, reference_of(rows).gather(memory)));
  EXPECT_FALSE(reader.call([](Site&) { return gpu::initialised(); }));
}

/// What only the simulated driver can show.
class GpuSimulated : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && !sim::present()) GTEST_SKIP() << "needs the simulated driver";
  }

  /// Blocks of 4 KiB, scattered over three layers.
  static Selection paged(std::uint64_t seed) {
    return list_at({{size.slab(0)}, {size.slab(1)}, {size.slab(2)}}, {256, 4 * kib})
        .take(1, scattered(200, 256, seed));
  }

  static constexpr ArenaSize size{mib, 3};
};

TEST_F(GpuSimulated, ATransferIsOneLaunch) {
  for (const Path path : {Path::one_context, Path::cuda_ipc}) {
    Link link({path, Memory::gpu, Memory::gpu}, size);
    const View near = link.near.view(paged(1));
    const View far = link.open(paged(2));
    const std::vector near_layers{near.select(0, 0), near.select(0, 2).slice(1, 1, 78)};
    const std::vector far_layers{far.select(0, 1), far.select(0, 0).slice(1, 3, 80)};
    Context& context = link.near.context;
    for (const auto& start : std::vector<std::function<Transfer()>>{
             [&] { return context.copy(near, far); }, [&] { return context.copy(far, near); },
             [&] { return context.copy(numbered(near_layers), numbered(far_layers)); }}) {
      const sim::Counters before = sim::counters();
      ASSERT_TRUE(succeeds(start()));
      EXPECT_EQ(sim::counters().kernel_launches - before.kernel_launches, 1U);
      EXPECT_EQ(sim::counters().engine_copies, before.engine_copies);
    }
  }
}

TEST_F(GpuSimulated, PinnedHostMemoryTakesAtMostEightBlocks) {
  Link link({Path::one_context, Memory::gpu, Memory::pinned}, size);
  for (const Direction direction : directions) {
    const std::uint64_t before = sim::counters().kernel_launches;
    ASSERT_TRUE(succeeds(link.copy(direction, link.near.view(paged(1)), link.open(paged(2)))));
    EXPECT_EQ(sim::counters().kernel_launches - before, 1U);
    EXPECT_LE(sim::counters().last_grid_blocks, 8U);
  }
}

TEST_F(GpuSimulated, AMappingThatFailsIsAFallbackThatIsShownCountedAndLoggedOnce) {
  const CapturedLog log;
  Link link({Path::cuda_ipc, Memory::gpu, Memory::gpu});
  for (int round = 0; round < 3; ++round) {
    link.fill(round);
    sim::fail("cuIpcOpenMemHandle_v2");
    const Transfer get = link.near.context.copy(link.near.view(rows), link.open(rows));
    sim::fail("");
    ASSERT_TRUE(succeeds(get));
    EXPECT_TRUE(get.route().fallback);
    EXPECT_TRUE(has_reason(get.route(), "CUDA_ERROR_UNKNOWN")) << to_string(get.route());
    link.expect_copied(Direction::get, rows, rows);
    EXPECT_TRUE(link.matches_models());
  }
  EXPECT_EQ(link.near.context.stats().total.fallbacks, 3U);
  EXPECT_EQ(log.count("cuda_ipc"), 1) << log.text();
}

TEST_F(GpuSimulated, AFallbackIsAnErrorIfStrict) {
  Link link({Path::cuda_ipc, Memory::gpu, Memory::gpu}, {}, {.strict = true});
  link.fill(1);
  const View far = link.open(rows);
  sim::fail("cuIpcOpenMemHandle_v2");
  EXPECT_TRUE(throws<Unsupported>([&] { link.near.context.copy(link.near.view(rows), far); }, {"strict"}));
  sim::fail("");
  EXPECT_TRUE(link.matches_models());
}

TEST_F(GpuSimulated, AFaultOnTheGpuFailsTheTransfer) {
  FarSite doomed(Place::fresh_process, Memory::gpu, {}, size);
  EXPECT_TRUE(doomed.call([](Site& site) -> bool {
    const View view = site.view(paged(1));
    sim::fail("kernel");
    return throws<Error>([&] { site.context.copy(view.select(0, 0), view.select(0, 1)).wait(patience); },
                         {"CUDA_ERROR"});
  }));
  doomed.process().kill();
}

TEST_F(GpuSimulated, ADeadPeersMemoryIsUnmapped) {
  for (const Memory memory : {Memory::gpu, Memory::gpu_allocated}) {
    const auto mappings = [] { return sim::counters().ipc_mappings + sim::counters().cumem_mappings; };
    ASSERT_TRUE(eventually([&] { return mappings() == 0; }));
    Link link({Path::cuda_ipc, Memory::gpu, memory});
    const View far = link.open(rows);
    ASSERT_TRUE(succeeds(link.near.context.copy(link.near.view(rows), far)));
    EXPECT_EQ(mappings(), 1U);
    link.far.process().kill();
    EXPECT_TRUE(eventually([&] { return mappings() == 0; })) << "while a far view is still held";
  }
}

}  // namespace
}  // namespace peerlane::test
