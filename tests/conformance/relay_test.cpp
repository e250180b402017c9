// Far GPU memory that cannot be exported, which crosses buffers that both sides share on the GPU.

#include "sim/hooks.hpp"
#include "support/chunked_range.hpp"
#include "support/link.hpp"

namespace peerlane::test {
namespace {

const Wiring relayed{Path::cuda_ipc, Memory::gpu, Memory::gpu_pool};
const Selection rows = tensor_at(64, {4, 1100}).slice(1, 0, 1000);

void check_both_directions(Link& link) {
  for (const Direction direction : directions) {
    link.fill(static_cast<std::uint64_t>(direction) + 1);
    const Transfer transfer = link.copy(direction, link.near.view(rows), link.open(rows));
    ASSERT_TRUE(succeeds(transfer));
    EXPECT_EQ(transfer.lane(), Lane::cuda_ipc);
    link.expect_copied(direction, rows, rows);
    EXPECT_TRUE(link.matches_models()) << direction;
  }
}

void fail_calls(FarSite& far, const std::string& calls) {
  far.call([](Site&, const std::string& named) { sim::fail(named.c_str()); }, calls);
}

using GpuRelay = GpuTest;

TEST_F(GpuRelay, IsNoFallbackAndSaysWhyNothingIsMapped) {
  const CapturedLog log;
  Link link(relayed, {}, {.strict = true});
  check_both_directions(link);
  const Route route = link.near.context.plan(link.near.view(rows), link.open(rows)).route();
  EXPECT_NE(route.method.find("share on the GPU"), std::string::npos) << to_string(route);
  EXPECT_NE(to_string(route).find("cudaMallocAsync"), std::string::npos) << to_string(route);
  EXPECT_EQ(link.near.context.stats().total.fallbacks, 0U);
  EXPECT_EQ(log.text(), "");
}

TEST_F(GpuRelay, NeedsNoOtherLane) {
  Link link(relayed, {}, {.lanes = {{Lane::cuda_ipc}}});
  check_both_directions(link);
}

TEST_F(GpuRelay, TheOwnerRefusesReplacedMemoryAndTheLinkLivesOn) {
  using gpu::ChunkedRange;
  Link link(relayed);
  link.fill(1);
  const std::string token = link.far.call([](Site& site) {
    const auto range = std::make_shared<ChunkedRange>(1, ChunkedRange::Sharing::none);
    site.kept = range;
    return site.context.register_memory(range->data(), 4000).share({.writable = true});
  });
  const View stale = link.near.context.open(token, patience);
  const View near = link.near.view(tensor_at(0, {4000}));
  link.far.call([](Site& site) { std::any_cast<std::shared_ptr<ChunkedRange>>(site.kept)->replace(0); });
  for (const Direction direction : directions)
    EXPECT_TRUE(fails_with<Revoked>(link.copy(direction, near, stale)));
  EXPECT_TRUE(link.matches_models());
  check_both_directions(link);
}

class GpuSimulatedRelay : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && !sim::present()) GTEST_SKIP() << "needs the simulated driver";
  }

  void TearDown() override {
    if (sim::present()) sim::fail("");
  }
};

// Staging is allocated on first use, so in a new process that cannot pin memory nothing can cross the host.
TEST_F(GpuSimulatedRelay, NeverTouchesHostStaging) {
  FarSite owner(Place::fresh_process, Memory::gpu_pool);
  FarSite asker(Place::fresh_process, Memory::gpu_pool);
  owner.fill(1);
  asker.fill(2);
  const std::string token = owner.share(tensor_at(0, {2, 4000}));
  asker.call([](Site& site) { site.kept = site.view(tensor_at(0, {2, 4000})); });
  fail_calls(owner, "cuMemHostAlloc,cuMemHostRegister_v2");
  fail_calls(asker, "cuMemHostAlloc,cuMemHostRegister_v2");
  asker.call(
      [](Site& site, const std::string& share) {
        const auto near = std::any_cast<View>(site.kept);
        const View far = site.context.open(share, patience);
        site.context.copy(near.select(0, 0), far.select(0, 0)).wait(patience);
        site.context.copy(far.select(0, 1), near.select(0, 1)).wait(patience);
      },
      token);
  const Selection moved = tensor_at(0, {8000});
  EXPECT_TRUE(same_bytes(reference_of(moved).gather(owner.read()), reference_of(moved).gather(asker.read())));
  EXPECT_TRUE(throws<std::runtime_error>([&] { asker.fetch(token); }))
      << "a route through the host works too";
}

TEST_F(GpuSimulatedRelay, UsesTheSocketIfTheOwnerCannotMapTheBuffer) {
  const CapturedLog log;
  Link link(relayed);
  fail_calls(link.far, "cuMemImportFromShareableHandle");
  check_both_directions(link);
  fail_calls(link.far, "");
  EXPECT_GE(log.count("importing GPU memory"), 1) << log.text();
}

TEST_F(GpuSimulatedRelay, UsesTheSocketIfThereIsNoMemoryForTheBuffer) {
  const CapturedLog log;
  Link link(relayed);
  sim::fail("cuMemCreate:2");
  check_both_directions(link);
  EXPECT_GE(log.count("CUDA_ERROR_OUT_OF_MEMORY"), 1) << log.text();
  EXPECT_GE(link.near.context.stats().total.fallbacks, 2U);
}

TEST_F(GpuSimulatedRelay, AFailedCopyOnEitherSideFailsOnlyItsTransfer) {
  constexpr const char* copies = "cuLaunchKernel,cuMemcpyAsync";
  Link link(relayed);
  const View near = link.near.view(rows);
  const View far = link.open(rows);
  for (const Direction direction : directions) {
    sim::fail(copies);
    EXPECT_TRUE(fails_with<Error>(link.copy(direction, near, far)));
    sim::fail("");
    fail_calls(link.far, copies);
    EXPECT_TRUE(fails_with<Error>(link.copy(direction, near, far)));
    fail_calls(link.far, "");
    EXPECT_TRUE(succeeds(link.copy(direction, near, far)));
  }
}

TEST_F(GpuSimulatedRelay, HasAtMostFourBuffersWhichGoWithThePeer) {
  const auto buffers = [] { return sim::counters().cumem_mappings; };
  ASSERT_TRUE(eventually([&] { return buffers() == 0; }));
  Link link(relayed, {}, {.threads = 8});
  const View near = link.near.view(tensor_at(0, {32, 1000}));
  const View far = link.open(tensor_at(0, {32, 1000}));
  std::vector<Transfer> gets;
  gets.reserve(32);
  for (int row = 0; row < 32; ++row)
    gets.push_back(link.near.context.copy(near.select(0, row), far.select(0, row)));
  for (const Transfer& get : gets) ASSERT_TRUE(succeeds(get));
  EXPECT_GE(buffers(), 1U);
  EXPECT_LE(buffers(), 4U);
  link.far.process().kill();
  EXPECT_TRUE(eventually([&] { return buffers() == 0; }));
}

}  // namespace
}  // namespace peerlane::test
