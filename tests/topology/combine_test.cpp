#include <algorithm>

#include "dumps.hpp"

namespace peerlane::test {
namespace {

TEST(Combining, JoinsEveryFormatInAnyOrder) {
  std::vector<std::string> dumps{bridged_matrix(), bridged_nccl(), bridged_hwloc(), uniform_matrix(4, "OK"),
                                 link_status(1, "NVIDIA A100", std::vector<std::string>(12, "25 GB/s"))};
  const Topology machine = combined(dumps);
  EXPECT_EQ(machine.gpus().size(), 4U);
  EXPECT_EQ(machine.nics().size(), 2U);
  const Gpu& gpu = machine.gpus().at(1);
  EXPECT_EQ(gpu.uuid, uuid_of(1));
  EXPECT_EQ(gpu.bus_id, "0051:2a:00.0");
  EXPECT_EQ(gpu.pcie.max_generation, 4);
  EXPECT_EQ(gpu.nvlinks.size(), 12U);
  EXPECT_EQ(gpu.nvlinks.at(3).far_end, NvLink::End::gpu);
  EXPECT_EQ(class_of(machine, "GPU2", "GPU3"), "NV12");
  EXPECT_EQ(machine.link("GPU2", "GPU3").pcie_class, LinkClass::phb) << "hwloc knows better than NCCL";
  EXPECT_EQ(machine.link("GPU2", "GPU3").peer_access, PeerStatus::ok);
  EXPECT_EQ(machine.find_nic("fabric1")->gb_per_s, 12.5);

  EXPECT_EQ(Topology::parse(dumps[2] + dumps[0] + dumps[4] + dumps[1] + dumps[3]), machine) << "in one file";
  std::ranges::reverse(dumps);
  EXPECT_EQ(combined(dumps), machine);
}

TEST(Combining, TakesPcieClassesFromTheMatrixWithoutNvLinks) {
  const Link link = combined({uniform_matrix(2, "PXB"), uniform_matrix(2, "NV4")}).link("0", "1");
  EXPECT_EQ(link.nvlinks, 4);
  EXPECT_EQ(link.pcie_class, LinkClass::pxb);
}

TEST(Combining, CountsNoLinkThatIsDown) {
  const auto with = [](const std::vector<std::string>& links) {
    return combined({uniform_matrix(3, "NV2"), link_status(1, "A", links)});
  };
  const Topology degraded = with({"25 GB/s", "<inactive>"});
  EXPECT_EQ(class_of(degraded, "0", "1"), "NV1");
  EXPECT_EQ(class_of(degraded, "0", "2"), "NV2");
  EXPECT_TRUE(has_note(degraded, "GPU1 has 1 active"));
  EXPECT_EQ(class_of(with({"<inactive>", "<inactive>"}), "1", "0"), "unknown");
  EXPECT_EQ(class_of(with({"25 GB/s"}), "1", "0"), "NV2") << "the list is only cut";
}

TEST(Combining, IdentifiesDevicesOfAHint) {
  const Topology machine =
      combined({R"(<system><cpu numaid="0"><pci busid="0051:1a:00.0"/></cpu></system>)", bridged_nccl()});
  EXPECT_TRUE(machine.unidentified().empty());
}

TEST(Combining, AddsToASavedTopology) {
  Topology saved = Topology::parse(bridged_nccl());
  saved.record({.src = "0", .dst = "1", .gb_per_s = 250});
  const Topology machine = combined({saved.to_json(), bridged_matrix()});
  EXPECT_EQ(machine.nics().size(), 2U);
  EXPECT_EQ(machine.link("0", "1").bandwidth->gb_per_s, 250);
}

TEST(Combining, RefusesDumpsOfTwoMachines) {
  EXPECT_TRUE(refused({uniform_matrix(2, "NV4"), "\n" + uniform_matrix(2, "NV2")},
                      {"b, line 2", "NV2", "NV4", "a, line 1"}));
  EXPECT_TRUE(refused({uniform_matrix(2, "PIX"), uniform_matrix(2, "SYS")}, {"SYS", "PIX"}));
  EXPECT_TRUE(refused({uniform_matrix(2, "NV4"), uniform_matrix(2, "SYS") + "Legend:\nNV# = NVLinks\n"},
                      {"SYS", "NV4"}));
  EXPECT_TRUE(refused({uniform_matrix(2, "SYS"), uniform_matrix(3, "OK")}, {"GPU2", "a, line 1"}));
  EXPECT_TRUE(refused({uniform_matrix(2, "SYS"), link_status(6, "A", {})}, {"b, line 1", "GPU6"}));
  EXPECT_TRUE(refused({link_status(0, "A", {}), replaced(link_status(0, "A", {}), uuid_of(0), uuid_of(1))},
                      {uuid_of(0), uuid_of(1)}));
  EXPECT_TRUE(
      refused({link_status(0, "A", {"25 GB/s"}), link_status(0, "A", {"<inactive>"})}, {"link 0", "down"}));
  EXPECT_TRUE(refused({bridged_hwloc(), replaced(bridged_nccl(), "0051:", "0007:")}, {"0007:1a:00.0"}));
}

TEST(Combining, RefusesADumpThatContradictsItself) {
  const std::string saved = combined({link_status(0, "A", {"25 GB/s"})}).to_json();
  EXPECT_TRUE(refused({replaced(saved, R"("nvlinks_down": false)", R"("nvlinks_down": true)")},
                      {"NVLinks of GPU0 are down here, but also up"}));
}

TEST(Combining, RefusesMoreNvLinksThanAGpuHas) {
  const std::vector<std::string> twelve(12, "25 GB/s");
  const std::string listed = link_status(0, "A", twelve) + link_status(1, "A", twelve);
  EXPECT_TRUE(refused({uniform_matrix(2, "NV18"), listed}, {"b, line 1", "has 12", "uses 18", "a, line 1"}));
  EXPECT_TRUE(
      refused({uniform_matrix(2, "NV18"), link_status(1, "NVIDIA A100", {})}, {"at most 12", "A100"}));
  EXPECT_TRUE(refused({uniform_matrix(2, "NV1"), link_status(0, "Tesla T4", {})}, {"at most 0"}));
  EXPECT_TRUE(
      refused({uniform_matrix(4, "NV2"), link_status(0, "GeForce RTX 3090", {})}, {"at most 4", "uses 6"}));

  const std::string elided = link_status(0, "A", {"25 GB/s"}) + "...\n" + link_status(1, "A", {"25 GB/s"});
  EXPECT_EQ(class_of(combined({uniform_matrix(2, "NV18"), elided}), "0", "1"), "NV18");
  const std::string degraded =
      replaced(replaced(listed, "Link 3: 25 GB/s", "Link 3: <inactive>"), ": A ", ": A100 ");
  for (const char* printed : {"NV11", "NV12"})
    EXPECT_EQ(class_of(combined({uniform_matrix(2, printed), degraded}), "0", "1"), "NV11");
}

TEST(Combining, RefusesOtherModelsAndAffinities) {
  EXPECT_TRUE(refused({bridged_nccl(), link_status(2, "NVIDIA H100", {})}, {"GPU2", "Hopper", "Ampere"}));
  EXPECT_TRUE(refused({bridged_matrix(), replaced(bridged_matrix(), "14-27,42-55", "14-27")},
                      {"a, line 1", "GPU2", "14-27,42-55", "b, line 1"}));
  EXPECT_TRUE(refused({bridged_matrix(), replaced(bridged_matrix(), "\t1\t", "\t3\t")}, {"node 1", "on 3"}));
  EXPECT_EQ(combined({bridged_matrix(), bridged_matrix()}), Topology::parse(bridged_matrix()));
}

}  // namespace
}  // namespace peerlane::test
