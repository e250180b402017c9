// Copies between cuda:0 and cuda:1 of whatever machine this is, by the route that it gives them. A fallback
// is a failure. `make report` puts each pair in that place, through CUDA_VISIBLE_DEVICES.

#include <fmt/core.h>

#include <numeric>

#include "conformance/checks.hpp"
#include "support/conversation.hpp"
#include "support/selected_gpu.hpp"
#include "support/streams.hpp"

namespace peerlane::test {
namespace {

constexpr ArenaSize large_arena{20 * mib, 1};

class TwoGpus : public WiredTest {
 protected:
  void SetUp() override {
    REQUIRE_GPU();
    if (gpu_count() < 2) GTEST_SKIP() << "this needs two GPUs";
  }
};

/// "direct", "relay" or "staged".
std::string kind_of(const Route& route) { return route.method.substr(0, route.method.find(':')); }

/// Long runs go to the copy engine, and short ones to a kernel.
void check_large_copies(Link& link) {
  link.fill(1);
  Checks check(link, std::nullopt);
  ASSERT_NO_FATAL_FAILURE(check.rows(19 * mib + 5, 1));
  ASSERT_NO_FATAL_FAILURE(check.rows(496, 16));
  for (const Route& route : check.row_routes()) EXPECT_FALSE(route.fallback) << to_string(route);
  const Route& route = check.row_routes().front();
  testing::Test::RecordProperty("path", fmt::format("{} {}", to_string(route.lane), kind_of(route)));
}

using TwoGpuMemories = TwoGpus;

TEST_P(TwoGpuMemories, MatchTheReference) {
  Link link(GetParam());
  Checks(link, std::nullopt).every_shape();
}

TEST_P(TwoGpus, LargeCopiesMatchTheReference) {
  Link link(GetParam(), large_arena);
  check_large_copies(link);
}

TEST_P(TwoGpus, ARelayMatchesTheReference) {
  std::vector<int> others(gpu_count() - 2);
  std::iota(others.begin(), others.end(), 2);
  Link link(GetParam(), large_arena, {.routing = {.relays = others}});
  const Selection all = tensor_at(0, {large_arena.bytes()});
  if (kind_of(link.near.context.plan(link.near.view(all), link.open(all)).route()) != "relay")
    GTEST_SKIP() << "no third GPU would relay for this pair";
  check_large_copies(link);
}

TEST_P(TwoGpus, MessagesArrive) {
  Conversation both(GetParam());
  EXPECT_TRUE(both.delivers(both.near, both.far, slot(0, small), slot(1)));
  EXPECT_TRUE(both.delivers(both.near, both.far, slot(2, large), slot(3)));
  EXPECT_TRUE(both.delivers(both.far, both.near, slot(4, large), slot(5)));
}

TEST_P(TwoGpus, CopiesKeepTheOrderOfTheirStream) {
  constexpr std::int64_t size = 5 * mib;
  const Selection all = tensor_at(0, {size});
  Link link(GetParam(), {size, 1});
  link.fill(1);
  const Bytes sent = random_bytes(size, 7);
  const View near = link.near.view(all);
  const View far = link.open(all);
  std::uint8_t* const near_bytes = link.near.arena.pointer(0);

  const gpu::Select select(GetParam().near_gpu);
  const gpu::Pinned supplied(sent);
  const gpu::Pinned seen(size);
  const gpu::Stream stream;
  // What a first use loads would wait for the stream.
  ASSERT_TRUE(succeeds(link.copy(Direction::get, near, far)));
  link.near.arena.set(0);

  stream.dawdle();
  stream.copy(near_bytes, supplied.data(), size);
  const Transfer put = link.copy(Direction::put, near, far, {.stream = stream.cuda()});
  stream.set(near_bytes, 0, size);
  const Transfer get = link.copy(Direction::get, near, far, {.stream = stream.cuda()});
  stream.copy(seen.data(), near_bytes, size);
  ASSERT_TRUE(stream.finishes());
  ASSERT_TRUE(succeeds(put));
  ASSERT_TRUE(succeeds(get));
  EXPECT_TRUE(same_bytes(link.far.read(), sent)) << to_string(put.route());
  EXPECT_TRUE(same_bytes(Bytes(seen.data(), seen.data() + size), sent)) << to_string(get.route());
}

/// The first are between processes, while this one may have no context on cuda:1 yet.
std::vector<Wiring> in_both_orders(const std::vector<std::pair<Memory, Memory>>& memories) {
  std::vector<Wiring> wirings;
  for (const int near_gpu : {0, 1}) {
    for (const Path path : {Path::cuda_ipc, Path::two_contexts}) {
      for (const auto& [near, far] : memories) wirings.push_back({path, near, far, near_gpu, 1 - near_gpu});
    }
  }
  return wirings;
}

std::string name_of(const testing::TestParamInfo<Wiring>& info) {
  return fmt::format("{}_near_{}", testing::PrintToString(info.param), info.param.near_gpu);
}

INSTANTIATE_TEST_SUITE_P(Gpu, TwoGpuMemories,
                         testing::ValuesIn(in_both_orders({{Memory::gpu, Memory::gpu},
                                                           {Memory::gpu_chunks, Memory::gpu_allocated},
                                                           {Memory::gpu_pool, Memory::gpu_chunks},
                                                           {Memory::gpu_allocated, Memory::gpu_pool}})),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Gpu, TwoGpus, testing::ValuesIn(in_both_orders({{Memory::gpu, Memory::gpu}})),
                         name_of);

}  // namespace
}  // namespace peerlane::test
