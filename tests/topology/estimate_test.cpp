#include <fmt/core.h>

#include "dumps.hpp"

namespace peerlane::test {
namespace {

using Source = Bandwidth::Source;

Link nvlinks(int count, std::string_view model, const std::string& rate) {
  return combined(
             {uniform_matrix(2, fmt::format("NV{}", count)), link_status(0, model, std::vector(count, rate))})
      .link("0", "1");
}

Topology pcie_pair(std::string_view speed, int width, std::string_view inside = "") {
  const auto gpu = [&](int bus, int lanes) {
    return fmt::format(
        R"(<pci busid="0000:0{}:00.0" class="0x030000" link_speed="{} GT/s" link_width="{}">{}</pci>)", bus,
        speed, lanes, inside);
  };
  return Topology::parse("<system><cpu numaid=\"0\">" + gpu(1, 16) + gpu(2, width) + "</cpu></system>");
}

TEST(Estimates, OfNvLinkFollowThePublicRuns) {
  EXPECT_EQ(nvlinks(18, "NVIDIA GB200", "53.125 GB/s").bandwidth->gb_per_s, 747);
  EXPECT_EQ(nvlinks(18, "NVIDIA H100 80GB HBM3", "26.562 GB/s").bandwidth->gb_per_s, 376);
  EXPECT_EQ(nvlinks(8, "NVIDIA H800", "26.562 GB/s").bandwidth->gb_per_s, 174);
  EXPECT_EQ(nvlinks(4, "NVIDIA A100-SXM4-40GB", "25 GB/s").bandwidth->gb_per_s, 93);
  EXPECT_EQ(nvlinks(1, "Tesla P100-SXM2-16GB", "20 GB/s").bandwidth->gb_per_s, 18.4);
  EXPECT_EQ(nvlinks(4, "NVIDIA GeForce RTX 3090", "14.062 GB/s").bandwidth->gb_per_s, 52.3);
  EXPECT_EQ(nvlinks(18, "Unheard of", "100 GB/s").bandwidth->gb_per_s, 1504);
  const Link a100 = nvlinks(12, "NVIDIA A100-SXM4-40GB", "25 GB/s");
  EXPECT_EQ(a100.bandwidth, (Bandwidth{274, Source::estimated, "12 NVLinks of 25 GB/s"}));
  EXPECT_EQ(a100.staged_bandwidth->gb_per_s, 18.5);
}

TEST(Estimates, OfPcieFollowTheSlowerEnd) {
  EXPECT_EQ(pcie_pair("32.0", 16).link("0", "1").bandwidth, (Bandwidth{55, Source::estimated, "PCIe 5 x16"}));
  EXPECT_EQ(pcie_pair("16", 16).link("0", "1").staged_bandwidth->gb_per_s, 22);
  EXPECT_EQ(pcie_pair("8", 16).link("0", "1").bandwidth->gb_per_s, 11.4);
  EXPECT_EQ(pcie_pair("16", 4).link("0", "1").bandwidth->gb_per_s, 6.5);
  EXPECT_EQ(Topology::parse(bridged_nccl()).link("0", "mlx5_0").bandwidth->gb_per_s, 12.5);
  EXPECT_EQ(Topology::parse(bridged_hwloc()).host_bandwidth("GPU0")->gb_per_s, 26);
}

TEST(Estimates, PassOverLinksThatCarryNoData) {
  const auto idle =
      Topology::parse(replaced(bridged_hwloc(), "31.507692", "4.000000")).host_bandwidth("GPU0");
  EXPECT_EQ(idle, (Bandwidth{26, Source::assumed, "PCIe 4 x16, assumed"}));
  EXPECT_EQ(pcie_pair("16", 1, R"(<gpu><c2c bw="40000" count="10"/></gpu>)").host_bandwidth("GPU1")->gb_per_s,
            332);
}

TEST(Estimates, SayWhatTheyAssume) {
  EXPECT_EQ(Topology::parse(uniform_matrix(8, "NV18")).link("0", "1").bandwidth,
            (Bandwidth{376, Source::assumed, "18 NVLinks of 25 GB/s, assumed"}));
  const Topology pcie = Topology::parse(uniform_matrix(2, "PHB"));
  EXPECT_EQ(pcie.link("0", "1").bandwidth->source, Source::assumed);
  EXPECT_EQ(pcie.gpus()[0].pcie, PcieLink{});
  EXPECT_EQ(Topology::parse(uniform_matrix(2, "OK")).link("0", "1").bandwidth, std::nullopt);
}

TEST(Measurements, OverrideTheEstimateOfTheirWayAlone) {
  const Topology before = Topology::parse(bridged_matrix());
  Topology machine = before;
  machine.record({.src = "cuda:0", .dst = "1", .nbytes = 64, .gb_per_s = 100});
  machine.record({.src = "GPU0", .dst = "GPU1", .nbytes = 64, .gb_per_s = 200});
  machine.record({.src = "0", .dst = "1", .both_ways = true, .gb_per_s = 390});
  machine.record({.src = "0", .dst = "2", .route = RouteKind::staged, .gb_per_s = 9});
  EXPECT_EQ(machine.measurements().size(), 3U);
  EXPECT_EQ(machine.link("0", "1").bandwidth, (Bandwidth{200, Source::measured, "copies of 64 bytes"}));
  EXPECT_EQ(machine.link("1", "0"), before.link("1", "0"));
  EXPECT_EQ(machine.link("0", "2").staged_bandwidth->gb_per_s, 9);
  EXPECT_EQ(machine.link("0", "2").bandwidth, before.link("0", "2").bandwidth);
  EXPECT_TRUE(before.measurements().empty());

  EXPECT_THROW(machine.record({.src = "0", .dst = "NIC0", .gb_per_s = 1}), std::invalid_argument);
  EXPECT_THROW(machine.record({.src = "0", .dst = "1", .gb_per_s = 0}), std::invalid_argument);
  EXPECT_EQ(machine.measurements().size(), 3U);
}

}  // namespace
}  // namespace peerlane::test
