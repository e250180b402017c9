// cuMem ranges over many handles: mapping them, noticing a replaced chunk, and running out of descriptors.

#include <sys/resource.h>

#include <filesystem>

#include "sim/hooks.hpp"
#include "support/chunked_range.hpp"
#include "support/link.hpp"

namespace peerlane::test {
namespace {

using gpu::ChunkedRange;
using Sharing = ChunkedRange::Sharing;
using SharedRange = std::shared_ptr<ChunkedRange>;

constexpr std::int64_t chunk = ChunkedRange::chunk_bytes;
constexpr std::int64_t seam_bytes = 200;

/// A row across each boundary between two chunks.
Tensor seams_of(const SharedRange& range) {
  return {.data = range->data() + chunk - seam_bytes / 2,
          .shape = {range->size() / chunk - 1, seam_bytes},
          .dtype = DType::uint8,
          .strides = {chunk, 1},
          .owner = range};
}

Bytes write_seams(const SharedRange& range, std::uint64_t seed) {
  const Tensor seams = seams_of(range);
  Bytes bytes = random_bytes(seams.shape[0] * seam_bytes, seed);
  for (std::int64_t row = 0; row < seams.shape[0]; ++row)
    gpu::copy(static_cast<std::uint8_t*>(seams.data) + row * chunk, &bytes[row * seam_bytes], seam_bytes);
  return bytes;
}

Bytes read_seams(const SharedRange& range) {
  const Tensor seams = seams_of(range);
  Bytes bytes(seams.shape[0] * seam_bytes);
  for (std::int64_t row = 0; row < seams.shape[0]; ++row)
    gpu::copy(&bytes[row * seam_bytes], static_cast<std::uint8_t*>(seams.data) + row * chunk, seam_bytes);
  return bytes;
}

const SharedRange& range_of(Site& site) { return std::any_cast<const SharedRange&>(site.kept); }

Bytes make_range(FarSite& owner, std::int64_t chunks, Sharing sharing = Sharing::descriptor) {
  return owner.call(
      [](Site& site, std::int64_t count, Sharing how) {
        site.kept = std::make_shared<ChunkedRange>(count, how);
        return write_seams(range_of(site), 1);
      },
      chunks, sharing);
}

std::string share_seams(FarSite& owner) {
  return owner.call([](Site& site) {
    return site.context.register_memory(seams_of(range_of(site))).share({.writable = true});
  });
}

struct Fetched {
  Bytes bytes;
  std::string route;

  bool was_mapped() const { return route.starts_with("cuda_ipc: a direct GPU copy"); }
  bool route_has(std::string_view words) const { return route.find(words) != std::string::npos; }

  friend auto fields(Fetched& f) { return std::tie(f.bytes, f.route); }
};

Fetched fetch_to_gpu(Site& site, const std::string& token) {
  const View far = site.context.open(token, patience);
  const View near = site.view(tensor_at(0, far.shape()));
  const Transfer get = site.context.copy(near, far);
  get.wait(patience);
  return {contents(near), to_string(get.route())};
}

Fetched fetch_to_gpu(FarSite& reader, const std::string& token) {
  return reader.call([](Site& site, const std::string& shared) { return fetch_to_gpu(site, shared); }, token);
}

std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

enum class Limit { soft, hard };

/// Leaves a process room for half of the range's descriptors.
constexpr std::int64_t many = 300;
void limit_descriptors(FarSite& site, Limit which) {
  site.call(
      [](Site&, Limit lowered) {
        rlimit limit{};
        getrlimit(RLIMIT_NOFILE, &limit);
        limit.rlim_cur = open_descriptors() + many / 2;
        if (lowered == Limit::hard) limit.rlim_max = limit.rlim_cur;
        if (setrlimit(RLIMIT_NOFILE, &limit) != 0) throw std::runtime_error("setrlimit failed");
      },
      which);
}

using GpuChunks = GpuTest;

TEST_F(GpuChunks, HundredsOfHandlesAreOneMappingAndAreGivenBack) {
  Site near(Memory::gpu, {.strict = true});
  FarSite owner(Place::other_process, Memory::gpu);
  const Bytes written = make_range(owner, many);
  const std::ptrdiff_t owners_before = owner.call([](Site&) { return open_descriptors(); });
  const std::ptrdiff_t ours_before = open_descriptors();
  const std::string token = share_seams(owner);
  const View far = near.context.open(token, patience);
  const View rows = near.view(tensor_at(0, far.shape()));

  const std::uint64_t launches = sim::present() ? sim::counters().kernel_launches : 0;
  const Transfer get = near.context.copy(rows, far);
  ASSERT_TRUE(succeeds(get));
  EXPECT_TRUE(to_string(get.route()).starts_with("cuda_ipc: a direct GPU copy")) << to_string(get.route());
  if (sim::present()) {
    EXPECT_EQ(sim::counters().kernel_launches - launches, 1U);
    EXPECT_GE(sim::counters().cumem_mappings, std::uint64_t{many});
  }
  EXPECT_TRUE(same_bytes(contents(rows), written));

  near.arena.fill(2);
  ASSERT_TRUE(succeeds(near.context.copy(far, rows)));
  EXPECT_TRUE(same_bytes(owner.call([](Site& site) { return read_seams(range_of(site)); }), contents(rows)));

  // A descriptor holds its chunk as a mapping does. The connection keeps a few of its own.
  owner.revoke(token);
  EXPECT_TRUE(eventually([&] { return open_descriptors() < ours_before + many / 4; }));
  EXPECT_LT(owner.call([](Site&) { return open_descriptors(); }), owners_before + many / 4);
  if (sim::present()) {
    EXPECT_TRUE(
        eventually([] { return sim::counters().cumem_mappings + sim::counters().cumem_handles == 0; }));
  }
}

TEST_F(GpuChunks, RegionsOfOneChunkShareItsDescriptor) {
  Context context;
  const ChunkedRange range(1, Sharing::descriptor);
  context.register_memory(range.data(), 100).share();
  const std::ptrdiff_t before = open_descriptors();
  for (int region = 1; region < 20; ++region)
    context.register_memory(range.data() + 100 * region, 100).share();
  EXPECT_LE(open_descriptors(), before);
}

TEST_F(GpuChunks, AReplacedChunkInTheMiddleIsNoticed) {
  Site owner(Memory::gpu);
  FarSite reader(Place::other_process, Memory::gpu);
  const auto range = std::make_shared<ChunkedRange>(5, Sharing::descriptor);
  Tensor seams = seams_of(range);
  seams.owner = nullptr;
  const Bytes before = write_seams(range, 1);
  const Region stale = owner.context.register_memory(seams);
  const Plan plan = owner.context.plan(owner.view(tensor_at(0, seams.shape)), stale);
  const std::string token = stale.share();
  ASSERT_TRUE(succeeds(plan.start()));
  ASSERT_TRUE(same_bytes(fetch_to_gpu(reader, token).bytes, before));

  range->replace(2);
  const Bytes after = write_seams(range, 2);
  EXPECT_TRUE(throws<Revoked>([&] { plan.start().wait(patience); }, {"replaced"}));
  EXPECT_TRUE(throws<std::runtime_error>([&] { fetch_to_gpu(reader, token); }, {"replaced"}));
  // The reader still has the old chunks mapped, for the stale region.
  const Fetched fetched = fetch_to_gpu(reader, owner.context.register_memory(seams).share());
  EXPECT_TRUE(fetched.was_mapped()) << fetched.route;
  EXPECT_TRUE(same_bytes(fetched.bytes, after));
}

TEST_F(GpuChunks, ATensorMayNotReachOverAHole) {
  Context context;
  ChunkedRange range(3, Sharing::descriptor);
  range.unmap(1);
  EXPECT_TRUE(throws<std::invalid_argument>([&] { context.register_memory(range.data(), range.size()); },
                                            {"past the end"}));
  EXPECT_NO_THROW(context.register_memory(range.data(), chunk));
}

TEST_F(GpuChunks, ThoseMadeWithoutAHandleTypeAreRelayed) {
  Site near(Memory::gpu, {.strict = true});
  FarSite owner(Place::other_process, Memory::gpu);
  const Bytes written = make_range(owner, 3, Sharing::none);
  const Fetched fetched = fetch_to_gpu(near, share_seams(owner));
  EXPECT_TRUE(fetched.route.starts_with("cuda_ipc: served")) << fetched.route;
  EXPECT_TRUE(fetched.route_has("handle type")) << fetched.route;
  EXPECT_TRUE(same_bytes(fetched.bytes, written));
}

TEST_F(GpuChunks, TheSoftLimitOnDescriptorsIsRaised) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (limit.rlim_max < 4 * many) GTEST_SKIP() << "the hard limit on descriptors is only " << limit.rlim_max;
  FarSite owner(Place::fresh_process, Memory::gpu);
  FarSite reader(Place::fresh_process, Memory::gpu);
  const Bytes written = make_range(owner, many);
  limit_descriptors(owner, Limit::soft);
  limit_descriptors(reader, Limit::soft);
  const Fetched fetched = fetch_to_gpu(reader, share_seams(owner));
  EXPECT_TRUE(fetched.was_mapped()) << fetched.route;
  EXPECT_TRUE(same_bytes(fetched.bytes, written));
}

TEST_F(GpuChunks, AShortageOfDescriptorsIsAFallback) {
  for (const bool at_owner : {true, false}) {
    FarSite owner(at_owner ? Place::fresh_process : Place::other_process, Memory::gpu);
    FarSite reader(at_owner ? Place::other_process : Place::fresh_process, Memory::gpu);
    const Bytes written = make_range(owner, many);
    limit_descriptors(at_owner ? owner : reader, Limit::hard);
    const Fetched fetched = fetch_to_gpu(reader, share_seams(owner));
    EXPECT_TRUE(fetched.route.starts_with("cuda_ipc (fallback): served")) << fetched.route;
    EXPECT_TRUE(fetched.route_has(at_owner ? "owner has too few descriptors"
                                           : "this process has too few descriptors"))
        << fetched.route;
    EXPECT_TRUE(same_bytes(fetched.bytes, written));

    const Bytes smaller = make_range(owner, 4);
    const Fetched next = fetch_to_gpu(reader, share_seams(owner));
    EXPECT_TRUE(next.was_mapped()) << "the next region suffers for it: " << next.route;
    EXPECT_TRUE(same_bytes(next.bytes, smaller));
  }
}

}  // namespace
}  // namespace peerlane::test
