// The memory of cuda:0 over whatever RDMA ports this machine has. The other cases of `rdma` also pass if the
// bytes are staged; these pass only if the NICs reach the GPU themselves.

#include "conformance/checks.hpp"
#include "network/fixture.hpp"
#include "peerlane/network.hpp"

namespace peerlane::test {
namespace {

class GpuDirect : public WiredTest {
 protected:
  void SetUp() override {
    if (network_lane() != Lane::rdma) GTEST_SKIP() << "this needs PEERLANE_TEST_LANE=rdma";
    REQUIRE_GPU();
    const Context context(GetParam().narrow());
    for (const NetworkPort& port : network_ports(context)) {
      const std::string obstacle = gpudirect_obstacle(context, port, 0).value_or("");
      if (obstacle.empty()) continue;
      // What the machine lacks is no fault of peerlane's. A trial that goes wrong may be.
      for (const char* lack : {"has no GPUDirect RDMA", "writes flushed", "cannot register memory"}) {
        if (obstacle.find(lack) == std::string::npos) continue;
        // GoogleTest's JSON lacks the message of a skip.
        RecordProperty("lack", obstacle);
        GTEST_SKIP() << obstacle;
      }
      FAIL() << obstacle;
    }
  }
};

TEST_P(GpuDirect, MatchesTheReference) {
  Link link(GetParam());
  Checks(link, Lane::rdma).every_shape();
}

TEST_P(GpuDirect, StagesNoLargeCopy) {
  Link link(GetParam(), {20 * mib, 1});
  link.fill(1);
  Checks check(link, Lane::rdma);
  // One-sided, and then packed.
  ASSERT_NO_FATAL_FAILURE(check.rows(mib + 3, 5));
  ASSERT_NO_FATAL_FAILURE(check.rows(496, 16));
  for (const Route& route : check.row_routes())
    EXPECT_FALSE(route.fallback || mentions(route, "not by GPUDirect")) << to_string(route);
}

INSTANTIATE_WIRED(Gpu, GpuDirect,
                  std::vector<Wiring>{{Path::network, Memory::gpu, Memory::gpu},
                                      {Path::network, Memory::gpu_chunks, Memory::gpu_allocated},
                                      {Path::network, Memory::gpu_pool, Memory::pageable}});

}  // namespace
}  // namespace peerlane::test
