#include "topology/discover.hpp"

#include <cstdlib>

#include "cuda/gpu.hpp"
#include "dumps.hpp"
#include "peerlane/device.hpp"

namespace peerlane::test {
namespace {

/// Sets a variable for a scope.
class Setting {
 public:
  Setting(const char* name, const char* value) : name_(name) { ::setenv(name, value, 1); }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { ::unsetenv(name_); }

 private:
  const char* name_;
};

TEST(Discovery, DescribesThisMachineWhateverItHas) {
  const Topology machine = Topology::discover();
  EXPECT_FALSE(machine.numa_nodes().empty());
  for (int gpu = 0; gpu < gpu_count(); ++gpu)
    EXPECT_NE(machine.find_gpu(to_string(Device::cuda(gpu))), nullptr);
  EXPECT_EQ(machine.find_gpu("cuda:999"), nullptr);
  EXPECT_EQ(Topology::parse(machine.to_json()), machine);
}

/// Each suite needs a process of its own, on the simulated driver.
class Simulated : public testing::Test {
 protected:
  void SetUp() override {
    if (std::getenv("PEERLANE_TEST_SIMULATED") == nullptr)
      GTEST_SKIP() << "ctest runs this, on the simulated driver";
    ::unsetenv("CUDA_VISIBLE_DEVICES");
  }
};

using SimulatedNvSwitch = Simulated;
using SimulatedCubeMesh = Simulated;
using SimulatedPcie = Simulated;
using SimulatedDomain = Simulated;
using SimulatedWithoutNvml = Simulated;

TEST_F(SimulatedNvSwitch, HasEveryGpuWhicheverAreVisible) {
  const Setting chassis("PEERLANE_SIM_MACHINE", "nvswitch");
  const Setting visible("CUDA_VISIBLE_DEVICES", "6,GPU-510002");
  const Setting faults("PEERLANE_SIM_FAULTS", "dead_link:1.3,link_errors:4.5,narrow:7");
  topology::keep_for_process({.src = "cuda:0", .dst = "cuda:1", .gb_per_s = 1});
  topology::keep_for_process({.src = "cuda:0", .dst = "cuda:1", .gb_per_s = 300});
  const Topology machine = Topology::discover();
  EXPECT_EQ(cuda::any_gpu_in_use(), std::nullopt);

  ASSERT_EQ(machine.gpus().size(), 8U);
  EXPECT_EQ(machine.device("cuda:0").id, "GPU6");
  EXPECT_EQ(machine.device("cuda:1").id, "GPU2");
  EXPECT_EQ(machine.find_gpu("cuda:2"), nullptr);
  EXPECT_EQ(machine.gpus()[6].unified_addressing, true);
  EXPECT_EQ(machine.gpus()[0].unified_addressing, std::nullopt);
  EXPECT_EQ(machine.gpus()[0].bus_id, "0051:1a:00.0");
  EXPECT_EQ(machine.gpus()[0].nvlink_domain, std::nullopt);
  EXPECT_EQ(machine.gpus()[7].cpus, "16-31");

  EXPECT_EQ(machine.link("GPU0", "GPU5").link_class, LinkClass::nvswitch);
  EXPECT_EQ(machine.link("GPU0", "GPU5").bandwidth->gb_per_s, 376);
  EXPECT_EQ(machine.link("GPU6", "GPU2").bandwidth->gb_per_s, 300);
  EXPECT_EQ(class_of(machine, "GPU0", "GPU1"), "NV17");
  EXPECT_EQ(machine.gpus()[1].nvlinks.at(3).active, false);
  EXPECT_GT(machine.gpus()[4].nvlinks.at(5).errors.at("crc"), 0U);
  EXPECT_EQ(machine.nvlink_gb_per_s("GPU0"), 478.116);
  EXPECT_EQ(machine.host_bandwidth("GPU0")->basis, "PCIe 5 x16") << "an idle link is no slow one";
  EXPECT_EQ(machine.host_bandwidth("GPU7")->basis, "PCIe 5 x4");
  EXPECT_EQ(Topology::parse(machine.to_json()), machine);
}

TEST_F(SimulatedCubeMesh, HasPairsWithoutPeerAccess) {
  const Setting chassis("PEERLANE_SIM_MACHINE", "cube_mesh");
  const Topology machine = Topology::discover();
  EXPECT_EQ(class_of(machine, "0", "1"), "NV1");
  EXPECT_EQ(class_of(machine, "0", "4"), "NV2");
  EXPECT_EQ(machine.link("0", "4").link_class, LinkClass::nvlink);
  EXPECT_EQ(machine.link("0", "4").peer_access, PeerStatus::ok);
  EXPECT_EQ(class_of(machine, "0", "5"), "SYS");
  EXPECT_EQ(machine.link("0", "5").peer_access, PeerStatus::chipset_not_supported);

  const Setting lost("PEERLANE_SIM_FAIL",
                     "nvmlDeviceGetUUID,nvmlDeviceGetNvLinkState,nvmlDeviceGetFieldValues");
  const Topology vague = Topology::discover();
  EXPECT_EQ(vague.gpus().size(), 8U) << "the bus id matches too, as it must for MIG";
  EXPECT_EQ(vague.device("cuda:3").id, "GPU3");
  EXPECT_EQ(class_of(vague, "0", "4"), "NVLink");
}

TEST_F(SimulatedPcie, HasEveryClassAndHwlocsNics) {
  const Setting chassis("PEERLANE_SIM_MACHINE", "pcie");
  const Scratch scratch;
  const Setting sysfs("HWLOC_XMLFILE",
                      scratch.write("sysfs.xml", replaced(bridged_hwloc(), "0051:4a", "0051:4b")).c_str());
  const Topology machine = Topology::discover();
  EXPECT_EQ(machine.gpus().size(), 6U);
  EXPECT_EQ(machine.find_gpu("0051:4b:00.0"), nullptr) << "NVML does not list it";
  for (int gpu = 0; const char* expected : {"X", "PIX", "PXB", "PHB", "NODE", "SYS"}) {
    EXPECT_EQ(class_of(machine, "0", std::to_string(gpu++)), expected);
  }
  EXPECT_EQ(class_of(machine, "GPU1", "mlx5_0"), "PXB");
  EXPECT_EQ(class_of(machine, "GPU5", "mlx5_0"), "unknown");
  EXPECT_TRUE(has_note(machine, "sysfs"));
}

TEST_F(SimulatedDomain, HasAClusterAndAClique) {
  const Setting chassis("PEERLANE_SIM_MACHINE", "nvlink_domain");
  const Setting clique("PEERLANE_SIM_CLIQUE", "9");
  const Topology machine = Topology::discover();
  EXPECT_EQ(machine.gpus().at(3).nvlink_domain, (NvLinkDomain{"51646f6d-6169-6e00-0000-000000000000", 9}));
  EXPECT_EQ(machine.link("0", "3").bandwidth->gb_per_s, 747);
  EXPECT_EQ(machine.gpus().at(0).nvlinks.at(0).errors.at("symbol"), 0U);

  const Setting hidden("PEERLANE_SIM_FAIL", "nvmlDeviceGetNvLinkRemoteDeviceType");
  EXPECT_EQ(class_of(Topology::discover(), "0", "3"), "NV18");
}

TEST_F(SimulatedWithoutNvml, HasWhatTheDriverKnows) {
  const Setting chassis("PEERLANE_SIM_MACHINE", "bridged");
  const Setting visible("CUDA_VISIBLE_DEVICES", "1,0");
  const Setting broken("PEERLANE_SIM_FAIL", "nvmlInit_v2:9");
  const Topology machine = Topology::discover();
  ASSERT_EQ(machine.gpus().size(), 2U);
  EXPECT_EQ(machine.find_gpu("cuda:0")->bus_id, "0051:2a:00.0");
  EXPECT_EQ(machine.gpus()[0].compute_capability, (ComputeCapability{8, 6}));
  EXPECT_EQ(class_of(machine, "0", "1"), "unknown");
  EXPECT_EQ(machine.link("0", "1").peer_access, PeerStatus::ok);
  EXPECT_TRUE(has_note(machine, "NVML"));
}

}  // namespace
}  // namespace peerlane::test
