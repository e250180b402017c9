#include "dumps.hpp"

namespace peerlane::test {
namespace {

std::string with_nvlink_matrix(const std::string& xml, const std::string& objects,
                               const std::string& values) {
  return replaced(xml, "</topology>",
                  "<distances2hetero name=\"NVLinkBandwidth\"><indexes>" + objects + "</indexes><u64values>" +
                      values + "</u64values></distances2hetero></topology>");
}

TEST(NcclXml, GivesTheTreeAndTheNvLinks) {
  const Topology machine = Topology::parse(bridged_nccl());
  EXPECT_EQ(class_of(machine, "00000051:1A:00.0", "GPU1"), "NV12");
  EXPECT_EQ(machine.link("GPU0", "GPU1").pcie_class, LinkClass::pix);
  EXPECT_EQ(class_of(machine, "GPU0", "mlx5_0"), "PXB");
  EXPECT_EQ(class_of(machine, "GPU2", "mlx5_1"), "NODE");
  EXPECT_EQ(class_of(machine, "GPU1", "GPU2"), "SYS");
  const Gpu& gpu = machine.gpus().at(0);
  EXPECT_EQ(gpu.compute_capability, (ComputeCapability{8, 0}));
  EXPECT_EQ(gpu.pcie.max_generation, 4);
  EXPECT_EQ(gpu.cpus, "0-3,40-41");
  EXPECT_EQ(gpu.parent, "SW1");
  EXPECT_EQ(machine.switches().at(1).parent, "SW0");
  EXPECT_EQ(machine.nics().at(0).gb_per_s, 12.5);
  EXPECT_EQ(machine.nvlink_gb_per_s("GPU0"), 300);
  EXPECT_EQ(Topology::parse("$ cat <system>.xml\n" + bridged_nccl() + "$ exit\n"), machine);
}

TEST(NcclXml, JoinsGpusThroughHiddenSwitches) {
  const std::string xml = replaced(bridged_nccl(), "tclass=\"0x030200\"", "tclass=\"0x068000\"");
  std::string hidden = xml;
  for (const char* bus : {"1a", "2a", "3a", "4a"}) {
    hidden = replaced(hidden, std::string("target=\"0051:") + bus + ":00.0", "target=\"fffffff:ff:ff.0");
  }
  const Link link = Topology::parse(hidden).link("GPU0", "GPU3");
  EXPECT_EQ(link.link_class, LinkClass::nvswitch);
  EXPECT_EQ(link.nvlinks, 12);
}

TEST(NcclXml, TakesHintsThatSayLittle) {
  const Topology machine = Topology::parse(R"(<system><cpu numaid="0"><pci busid="0000:00:07.0"/>
      <pci busid="0000:00:09.0" class="0x030200"/><pci busid="0000:00:08.0" class="0x030200"/>
      <nic><net name="veth"/></nic></cpu><cpu numaid="1"><nic><net name="veth"/></nic></cpu></system>)");
  EXPECT_EQ(machine.device("0000:00:08.0").id, "GPU0");
  EXPECT_EQ(machine.unidentified().size(), 1U);
  EXPECT_EQ(class_of(machine, "0000:00:07.0", "GPU1"), "NODE");
  EXPECT_EQ(machine.nics().size(), 1U);
  EXPECT_EQ(class_of(machine, "veth", "GPU0"), "unknown");
  EXPECT_TRUE(has_note(machine, "hint"));
}

TEST(NcclXml, RefusesDamageByItsLine) {
  const std::string xml = bridged_nccl();
  EXPECT_TRUE(refused({"log\n" + xml.substr(0, xml.find("<gpu") + 7)}, {"line 7", "cut short"}));
  EXPECT_TRUE(refused({replaced(xml, "0051:1A:00.0", "nowhere")}, {"line 5", "nowhere"}));
  EXPECT_TRUE(refused({replaced(xml, "0051:2A:00.0", "0051:1A:00.0")}, {"line 8", "twice"}));
  EXPECT_TRUE(refused({replaced(xml, "count=\"12\"", "count=\"2000000000\"")}, {"line 6", "2000000000"}));
  EXPECT_TRUE(refused({"<graphs version=\"1\"></graphs>"}, {"NCCL_TOPO_DUMP_FILE"}));
}

TEST(HwlocXml, GivesEveryPcieClass) {
  const Topology machine = Topology::parse(bridged_hwloc());
  EXPECT_EQ(class_of(machine, "GPU0", "GPU1"), "PIX");
  EXPECT_EQ(class_of(machine, "GPU0", "mlx5_0"), "PXB");
  EXPECT_EQ(class_of(machine, "GPU2", "GPU3"), "PHB");
  EXPECT_EQ(class_of(machine, "GPU2", "fabric1"), "NODE");
  EXPECT_EQ(class_of(machine, "GPU1", "GPU2"), "SYS");
  EXPECT_EQ(machine.gpus().at(3).name, "NVIDIA A100 80GB PCIe");
  EXPECT_EQ(machine.gpus().at(3).numa_node, 1);
  EXPECT_EQ(machine.numa_nodes().at(1), (NumaNode{1, 1, "1", 1 << 30}));
  EXPECT_EQ(machine.switches().size(), 5U);
  EXPECT_EQ(machine.nics().at(0).rdma, true);
}

TEST(HwlocXml, ReadsVersionsOneToThree) {
  const std::string xml = bridged_hwloc();
  const Topology machine = Topology::parse(xml);
  EXPECT_EQ(
      Topology::parse(replaced(replaced(xml, "topology version=\"2.0\"", "topology"), "Package", "Socket")),
      machine);
  std::string third = replaced(xml, "version=\"2.0\"", "version=\"3.0\"");
  third = replaced(replaced(third, "osdev_type=\"2\"", "osdev_type=\"16\""), "osdev_type=\"3\"",
                   "osdev_type=\"48\"");
  EXPECT_EQ(Topology::parse(third), machine);
  EXPECT_TRUE(refused({replaced(xml, "version=\"2.0\"", "version=\"4.0\"")}, {"line 3", "too new"}));
}

TEST(HwlocXml, CountsNvLinksFromTheirBandwidth) {
  const std::string xml = bridged_hwloc();
  const std::string gpus = "OSDev:60 OSDev:61 ";
  EXPECT_EQ(
      class_of(Topology::parse(with_nvlink_matrix(xml, gpus, "1000000 100000 100000 1000000")), "0", "1"),
      "NV4");
  EXPECT_EQ(
      class_of(Topology::parse(with_nvlink_matrix(replaced(xml, "A100", "P100"), gpus, "0 80000 80000 0")),
               "0", "1"),
      "NV4");
  EXPECT_TRUE(refused({with_nvlink_matrix(xml, gpus, "0 1 2")}, {"3 values for 2"}));

  // hwloc gives a switch that it could not read no class.
  const std::string switched = replaced(
      xml, "<object type=\"PU\" os_index=\"0\"",
      R"(<object type="PCIDev" gp_index="99" subtype="NVSwitch" pci_busid="0052:0a:00.0" pci_type="0000"/><object type="PU" os_index="0")");
  const Link link = Topology::parse(with_nvlink_matrix(switched, gpus + "PCIDev:99",
                                                       "0 0 150000 0 0 125000 150000 125000 0"))
                        .link("0", "1");
  EXPECT_EQ(link.link_class, LinkClass::nvswitch);
  EXPECT_EQ(link.nvlinks, 5);
}

}  // namespace
}  // namespace peerlane::test
