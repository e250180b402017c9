// Which devices NCCL is told of, and what they may be given.

#include <gmock/gmock.h>

#include "nccl/rank.hpp"
#include "sim/verbs/hooks.hpp"
#include "support/gpu.hpp"
#include "support/gpu_calls.hpp"

namespace peerlane::test {
namespace {

using abi::Result;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> devices_under(const Settings& settings) {
  Rank rank(settings);
  rank.init();
  std::vector<std::string> names;
  for (const Caller::Device& device : rank.devices()) names.push_back(device.name);
  return names;
}

TEST(NcclInterfaces, AreChosenByNcclsVariableUnlessOursIsSet) {
  if (lane_under_test() != "tcp") GTEST_SKIP() << "this is about tcp";
  REQUIRE_NETWORK();
  const Network network({.rails = 2});
  EXPECT_THAT(devices_under({{"NCCL_SOCKET_IFNAME", "ib,far"}}), ElementsAre("far0", "far1"));
  EXPECT_THAT(devices_under({{"NCCL_SOCKET_IFNAME", "^far0"}}), ElementsAre("far1"));
  EXPECT_THAT(devices_under({{"NCCL_SOCKET_IFNAME", "=far,lo"}}), ElementsAre("lo"));
  EXPECT_THAT(devices_under({{"NCCL_SOCKET_IFNAME", "lo"}, {"PEERLANE_LISTEN", "far1"}}),
              ElementsAre("far1"));
}

TEST(NcclInit, FailsWithTheCauseAndCanBeFinalised) {
  EXPECT_TRUE(gives(Result::usage, "NCCL_SOCKET_IFNAME='nowhere' leaves none", [] {
    devices_under({{"NCCL_SOCKET_IFNAME", "nowhere"}});
  }));
  EXPECT_TRUE(gives(Result::usage, "PEERLANE_THREADS", [] { devices_under({{"PEERLANE_THREADS", "x"}}); }));
  EXPECT_TRUE(gives(Result::system, "PEERLANE_LANES", [] { devices_under({{"PEERLANE_LANES", "shm"}}); }));
}

class NcclRdma : public testing::Test {
 protected:
  void SetUp() override {
    if (lane_under_test() != "rdma" || !sim::verbs::present())
      GTEST_SKIP() << "this needs the simulated verbs";
  }
};

TEST_F(NcclRdma, PortsAreChosenByNcclsVariablesUnlessOursIsSet) {
  const auto with = [](Settings settings) {
    settings.insert({{"PEERLANE_LANES", "rdma,tcp"}, {"PEERLANE_SIM_NICS", "sim0,sim1,sim2:down"}});
    return devices_under(settings);
  };
  EXPECT_THAT(with({}), ElementsAre("sim0", "sim1"));
  EXPECT_THAT(with({{"NCCL_IB_HCA", "=sim1:1,sim0:2"}}), ElementsAre("sim1"));
  EXPECT_THAT(with({{"NCCL_IB_HCA", "^sim1"}}), ElementsAre("sim0"));
  EXPECT_THAT(with({{"NCCL_IB_HCA", "sim0"}, {"PEERLANE_NICS", "sim1"}}), ElementsAre("sim1"));
  EXPECT_THAT(with({{"NCCL_IB_DISABLE", "1"}}), ElementsAre("lo"));
}

class GpuNcclRdma : public NcclRdma {
 protected:
  void SetUp() override {
    NcclRdma::SetUp();
    if (!IsSkipped() && !sim::present()) GTEST_SKIP() << "this needs the simulated driver";
  }

  static void init_on_gpu(Rank& rank) {
    rank.call([] { gpu::missing(); });
    rank.init();
  }
};

/// Stands in for NCCL's kernel, which keeps the default stream busy.
std::atomic<bool> kernel_spins = true;

void launch_spinning_kernel() {
  gpu::call_in_context(
      "cuLaunchHostFunc", nullptr, +[](void*) { kernel_spins.wait(true); }, nullptr);
}

void end_spinning_kernel() {
  kernel_spins = false;
  kernel_spins.notify_all();
}

TEST_F(GpuNcclRdma, CarriesGpuMemoryWithNoGpuWorkWhileAStreamIsBusy) {
  Rank sender;
  Rank receiver;
  for (Rank* rank : {&sender, &receiver}) {
    init_on_gpu(*rank);
    EXPECT_EQ(rank->devices()[0].pointers, abi::host_pointers | abi::cuda_pointers);
  }
  join(sender, receiver, abi::cuda_pointers, abi::cuda_pointers);
  // As NCCL's low-latency protocol has it.
  join(sender, receiver, abi::host_pointers, abi::cuda_pointers);
  const auto gpu_work = [] { return sim::counters().kernel_launches + sim::counters().engine_copies; };
  const std::uint64_t earlier = sender.call(gpu_work) + receiver.call(gpu_work);

  for (Rank* rank : {&sender, &receiver}) rank->call([] { launch_spinning_kernel(); });
  stream(sender, receiver, every_size);
  for (Rank* rank : {&sender, &receiver}) rank->call([] { end_spinning_kernel(); });
  // The test itself fills or reads each message at three of the four ends.
  const std::uint64_t own = 3 * (every_size.size() - std::ranges::count(every_size, 0));
  EXPECT_EQ(sender.call(gpu_work) + receiver.call(gpu_work), earlier + own);
  const auto to_gpu = [] {
    return sim::verbs::take_counters("sim0").bytes_to_gpu + sim::verbs::take_counters("sim1").bytes_to_gpu;
  };
  EXPECT_GT(receiver.call(to_gpu), 8 * mib);
}

TEST_F(GpuNcclRdma, ClaimsOnlyHostMemoryIfTheTrialFails) {
  Rank rank(Settings{{"PEERLANE_SIM_GPUDIRECT", "corrupt"}});
  init_on_gpu(rank);
  for (const Caller::Device& device : rank.devices()) EXPECT_EQ(device.pointers, abi::host_pointers);
  EXPECT_THAT(rank.log(), HasSubstr("without GPUDirect: sim0 garbles"));
  join(rank, rank);
  EXPECT_TRUE(gives(Result::usage, "no device has GPUDirect",
                    [&] { rank.call([] { Caller::get().ends[0].register_as(abi::cuda_pointers); }); }));
}

}  // namespace
}  // namespace peerlane::test
