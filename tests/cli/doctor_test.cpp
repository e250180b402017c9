// The doctor's checks, on a sysfs and a procfs that each case writes for itself.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "doctor/checks.hpp"
#include "doctor/examination.hpp"

namespace peerlane::cli {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using enum Status;

constexpr const char* root_port = "0000:00:01.0";
constexpr const char* upstream = "0000:01:00.0";
constexpr const char* port_a = "0000:02:04.0";
constexpr const char* port_b = "0000:02:08.0";
constexpr const char* gpu_a = "0000:03:00.0";
constexpr const char* gpu_b = "0000:04:00.0";

/// Also holds each finding to the rule that a fault has a cure.
std::vector<Status> statuses(const Findings& findings) {
  std::vector<Status> all;
  for (const Finding& finding : findings) {
    EXPECT_FALSE(finding.summary.empty());
    EXPECT_FALSE((finding.status == warning || finding.status == failed) && finding.cure.empty())
        << finding.summary;
    all.push_back(finding.status);
  }
  return all;
}

Gpu gpu_at(const char* id, const char* bus_id) {
  Gpu gpu;
  gpu.id = id;
  gpu.bus_id = bus_id;
  return gpu;
}

/// Two GPUs, which `plug_into_switch` puts under one PCIe switch.
class Doctor : public testing::Test {
 protected:
  ~Doctor() override { fs::remove_all(root_); }

  void write(const fs::path& path, const std::string& text) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path, std::ios::binary) << text;
  }

  void set(const char* bus_id, const char* file, const std::string& text) const {
    write(device(bus_id) / file, text);
  }

  /// Each of `chain` hangs under the one before it.
  void plug(const std::vector<const char*>& chain) const {
    fs::path folder = "sys/devices/pci0000:00";
    fs::create_directories(root_ / device(""));
    for (const char* bus_id : chain) {
      write((folder /= bus_id) / "config", std::string(64, '\0'));
      if (!fs::exists(root_ / device(bus_id)))
        fs::create_directory_symlink(root_ / folder, root_ / device(bus_id));
      set_link(bus_id, "16.0", 16);
    }
  }

  void plug_into_switch() const {
    plug({root_port, upstream, port_a, gpu_a});
    plug({root_port, upstream, port_b, gpu_b});
  }

  void set_link(const char* bus_id, const std::string& rate, int width) const {
    set(bus_id, "current_link_speed", rate + " GT/s PCIe\n");
    set(bus_id, "max_link_speed", "16.0 GT/s PCIe\n");
    set(bus_id, "current_link_width", std::to_string(width) + "\n");
    set(bus_id, "max_link_width", "16\n");
  }

  /// A configuration space whose second extended capability has that id and control word.
  void set_capability(const char* bus_id, char id, char control, char next = 0) const {
    std::string config(4096, '\0');
    config.replace(0x100, 4, {0x01, 0x00, 0x01, 0x14});
    config.replace(0x140, 8, {id, 0x00, 0x01, next, 0x5f, 0x00, control, 0x00});
    set(bus_id, "config", config);
  }

  void set_iommu(const char* bus_id, const std::string& type) const {
    write("sys/kernel/iommu_groups/" + type + "/type", type + "\n");
    fs::create_directory_symlink(root_ / "sys/kernel/iommu_groups" / type,
                                 root_ / device(bus_id) / "iommu_group");
  }

  void set_limits(const std::string& files, const std::string& locked) const {
    write("proc/self/limits",
          "Limit                     Soft Limit           Hard Limit           Units\n"
          "Max open files            " +
              files + " files\nMax locked memory         " + locked + " bytes\n");
  }

  void make_virtual() const { write("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu sse2 hypervisor\n"); }
  void add_rdma_device() const { write("sys/class/infiniband/mlx5_0/node_type", "1: CA\n"); }

  Devices devices() const { return {gpus_, nics_}; }
  static fs::path device(const char* bus_id) { return fs::path("sys/bus/pci/devices") / bus_id; }

  static fs::path make_root() {
    std::string name = testing::TempDir() + "peerlane-doctor-XXXXXX";
    return mkdtemp(name.data());
  }

  const fs::path root_ = make_root();
  const System system_{root_};
  std::vector<Gpu> gpus_{gpu_at("GPU0", gpu_a), gpu_at("GPU1", gpu_b)};
  std::vector<Nic> nics_;
};

constexpr char acs = 0x0d;
constexpr char redirecting = 0x1d;
constexpr char only_validating = 0x01;

TEST_F(Doctor, KnowsNothingOfABareSystem) {
  EXPECT_THAT(statuses(check_acs(system_, devices())), ElementsAre(unknown, unknown));
  EXPECT_THAT(statuses(check_iommu(system_, devices())), ElementsAre(unknown, unknown));
  EXPECT_THAT(statuses(check_pcie_links(system_, devices())), ElementsAre(unknown, unknown));
  EXPECT_THAT(statuses(check_memlock(system_, false)), ElementsAre(unknown));
  EXPECT_THAT(statuses(check_descriptors(system_)), ElementsAre(unknown));
  EXPECT_THAT(statuses(check_ptrace(system_, std::nullopt)), ElementsAre(unknown));
}

TEST_F(Doctor, NamesTheSwitchPortThatRedirects) {
  plug_into_switch();
  set_capability(root_port, acs, redirecting);
  set_capability(port_a, acs, only_validating);
  set_capability(port_b, acs, redirecting);
  const Findings findings = check_acs(system_, devices());
  ASSERT_THAT(statuses(findings), ElementsAre(ok, warning));
  EXPECT_EQ(findings[1].subject, port_b);
  EXPECT_THAT(findings[1].cure, HasSubstr("setpci"));
}

TEST_F(Doctor, FollowsPeerTrafficThroughSeveralSwitches) {
  plug({root_port, upstream, port_a, gpu_a});
  plug({root_port, upstream, port_b, "0000:05:00.0", "0000:06:00.0", gpu_b});
  for (const char* port : {port_a, port_b}) set_capability(port, 0x0b, redirecting);
  set_capability("0000:06:00.0", acs, redirecting);
  EXPECT_THAT(statuses(check_acs(system_, devices())), ElementsAre(ok, ok, warning));
}

TEST_F(Doctor, CannotReadAcsWithoutRootOrFromACircularList) {
  plug_into_switch();
  set_capability(port_b, 0x0b, 0, /*next=*/0x10);
  EXPECT_THAT(statuses(check_acs(system_, devices())), ElementsAre(unknown, unknown));
}

TEST_F(Doctor, IgnoresAcsWhereTrafficReachesTheCpuAnyway) {
  plug({root_port, upstream, port_a, gpu_a});
  plug({"0000:00:02.0", gpu_b});
  for (const char* port : {root_port, port_a, "0000:00:02.0"}) set_capability(port, acs, redirecting);
  EXPECT_THAT(statuses(check_acs(system_, devices())), ElementsAre(ok));
}

TEST_F(Doctor, CountsAnRdmaNicAsAPeer) {
  plug_into_switch();
  for (const char* port : {port_a, port_b}) set_capability(port, acs, redirecting);
  nics_.push_back({gpus_.back(), "eth0", /*rdma=*/false, {}, {}});
  gpus_.pop_back();
  EXPECT_THAT(statuses(check_acs(system_, devices())), ElementsAre(skipped));
  EXPECT_THAT(statuses(check_iommu(system_, devices())), ElementsAre(skipped));
  nics_[0].rdma = true;
  EXPECT_THAT(statuses(check_acs(system_, devices())), ElementsAre(warning, warning));
}

TEST_F(Doctor, WarnsOnlyOfAnIommuThatTranslates) {
  plug_into_switch();
  EXPECT_THAT(statuses(check_iommu(system_, devices())), ElementsAre(ok, ok));
  set_iommu(gpu_a, "identity");
  set_iommu(gpu_b, "DMA-FQ");
  const Findings findings = check_iommu(system_, devices());
  ASSERT_THAT(statuses(findings), ElementsAre(ok, warning));
  EXPECT_THAT(findings[1].cure, HasSubstr("iommu=pt"));

  fs::create_symlink("../../iommu/smmu3.0x11000000", root_ / device(gpu_b) / "iommu");
  EXPECT_THAT(statuses(check_iommu(system_, devices())), ElementsAre(ok, ok));
  fs::remove_all(root_ / "sys/kernel");
  EXPECT_THAT(statuses(check_iommu(system_, devices())), ElementsAre(unknown, unknown));
}

TEST_F(Doctor, TrustsNoBridgeOfAVirtualMachine) {
  plug_into_switch();
  make_virtual();
  set_capability(port_a, acs, redirecting);
  set_link(upstream, "2.5", 1);
  EXPECT_THAT(statuses(check_acs(system_, devices())), ElementsAre(unknown));
  EXPECT_THAT(statuses(check_iommu(system_, devices())), ElementsAre(unknown));
  EXPECT_THAT(statuses(check_pcie_links(system_, devices())), ElementsAre(ok, ok));
}

TEST_F(Doctor, TellsANarrowedLinkFromAnIdleOne) {
  plug_into_switch();
  set_link(gpu_a, "2.5", 16);
  set_link(gpu_b, "16.0", 4);
  const Findings findings = check_pcie_links(system_, devices());
  ASSERT_THAT(statuses(findings), ElementsAre(ok, warning));
  EXPECT_THAT(findings[0].summary, HasSubstr("idle"));
  EXPECT_THAT(findings[1].summary, HasSubstr("x4, from x16"));
}

TEST_F(Doctor, TakesTheLinkFromTheTopologyWhereSysfsHasNone) {
  gpus_[0].pcie = {.generation = 1, .width = 16, .max_generation = 5, .max_width = 16, .gb_per_s = {}};
  gpus_[1].pcie = {.generation = 5, .width = 8, .max_generation = 5, .max_width = 16, .gb_per_s = {}};
  EXPECT_THAT(statuses(check_pcie_links(system_, devices())), ElementsAre(ok, warning));
  gpus_[1].c2c_gb_per_s = 450;
  EXPECT_THAT(statuses(check_pcie_links(system_, devices())), ElementsAre(ok, skipped));
}

TEST_F(Doctor, FindsWhatSlowsALinkFromAbove) {
  plug_into_switch();
  set(port_b, "max_link_speed", "8.0 GT/s PCIe\n");
  EXPECT_THAT(statuses(check_pcie_links(system_, devices())), ElementsAre(ok, warning));
  set_link(upstream, "16.0", 8);
  EXPECT_THAT(check_pcie_links(system_, devices()).at(0).summary, HasSubstr(upstream));
}

TEST_F(Doctor, DoesNotExcuseASlowNicAsIdle) {
  plug_into_switch();
  set_link(gpu_a, "Unknown", 255);
  set_link(gpu_b, "8.0", 16);
  nics_.push_back({gpus_.back(), "ib0", /*rdma=*/true, {}, {}});
  gpus_.pop_back();
  EXPECT_THAT(statuses(check_pcie_links(system_, devices())), ElementsAre(unknown, warning));
}

TEST_F(Doctor, JudgesMemlockByWhatNeedsIt) {
  set_limits("1024 4096", "65536 unlimited");
  EXPECT_THAT(statuses(check_memlock(system_, false)), ElementsAre(warning));
  EXPECT_THAT(check_memlock(system_, false)[0].summary, HasSubstr("64 KiB"));
  EXPECT_THAT(check_memlock(system_, false)[0].cure, HasSubstr("ulimit -l"));
  set_limits("1024 4096", "8388608 8388608");
  EXPECT_THAT(statuses(check_memlock(system_, false)), ElementsAre(ok));
  EXPECT_THAT(statuses(check_memlock(system_, true)), ElementsAre(warning));
  set_limits("1024 4096", "unlimited unlimited");
  EXPECT_THAT(statuses(check_memlock(system_, true)), ElementsAre(ok));
}

TEST_F(Doctor, JudgesDescriptorsByTheHardLimit) {
  set_limits("1024 524288", "0 0");
  EXPECT_THAT(statuses(check_descriptors(system_)), ElementsAre(ok));
  set_limits("1024 1024", "0 0");
  EXPECT_THAT(statuses(check_descriptors(system_)), ElementsAre(warning));
}

TEST_F(Doctor, SaysWhyAProcessCannotBeRead) {
  EXPECT_THAT(statuses(check_ptrace(system_, true)), ElementsAre(ok));
  EXPECT_THAT(check_ptrace(system_, false)[0].cure, HasSubstr("SYS_PTRACE"));
  write("proc/sys/kernel/yama/ptrace_scope", "1\n");
  EXPECT_THAT(statuses(check_ptrace(system_, false)), ElementsAre(warning));
  EXPECT_THAT(check_ptrace(system_, false)[0].cure, HasSubstr("ptrace_scope=0"));
}

TEST_F(Doctor, SuggestsThePeerMemoryModuleOnlyIfItIsMissing) {
  EXPECT_EQ(judge_gpudirect(system_, "GPU0-mlx5_0", "").status, ok);
  EXPECT_THAT(judge_gpudirect(system_, "GPU0-mlx5_0", "refused").cure, HasSubstr("modprobe"));
  write("sys/module/nvidia_peermem/refcnt", "0\n");
  EXPECT_THAT(judge_gpudirect(system_, "GPU0-mlx5_0", "refused").cure, HasSubstr("dmesg"));
}

TEST_F(Doctor, WarnsOfAnRdmaDeviceThatOnlyTheKernelSees) {
  Network network;
  network.against_rdma = "libibverbs.so.1 cannot be loaded";
  EXPECT_THAT(statuses(check_rdma_ports(system_, network)), ElementsAre(skipped));
  add_rdma_device();
  EXPECT_THAT(statuses(check_rdma_ports(system_, network)), ElementsAre(warning));
}

/// A letter for each link: up to a switch, up to a GPU, down, or unread.
Gpu gpu_with(std::string_view links) {
  Gpu gpu;
  for (const char state : links) {
    NvLink& link = gpu.nvlinks.emplace_back();
    link.index = static_cast<int>(gpu.nvlinks.size()) - 1;
    if (state != '?') link.active = state != '-';
    if (state == 's') link.far_end = NvLink::End::nvswitch;
  }
  return gpu;
}

Findings states_of(const std::vector<Gpu>& gpus) {
  Findings findings = check_nvlinks(gpus);
  std::erase_if(findings, [](const Finding& finding) { return finding.check != "nvlink"; });
  return findings;
}

TEST(DoctorOfNvLinks, FindsADeadLinkByComparison) {
  const Findings findings =
      states_of({gpu_with("ssss"), gpu_with("ss-s"), gpu_with("----"), gpu_with("????")});
  ASSERT_THAT(statuses(findings), ElementsAre(ok, failed, failed, unknown));
  EXPECT_THAT(findings[1].summary, HasSubstr("down: 2"));
}

TEST(DoctorOfNvLinks, FailsNoLinkThatMayBeUnused) {
  EXPECT_THAT(statuses(states_of({gpu_with("gg--"), gpu_with("gg--"), gpu_with("----")})),
              ElementsAre(warning, warning, warning));
  Gpu card = gpu_with("----");
  card.name = "NVIDIA GeForce RTX 3090";
  EXPECT_THAT(statuses(states_of({card, card})), ElementsAre(skipped, skipped));
  EXPECT_THAT(statuses(states_of({gpu_with("----")})), ElementsAre(skipped));
  EXPECT_THAT(statuses(states_of({gpu_with(""), gpu_with("")})), ElementsAre(skipped, skipped));
}

TEST(DoctorOfNvLinks, ReportsEachCounterThatIsNotZero) {
  std::vector<Gpu> gpus(3, gpu_with("ss"));
  gpus[0].nvlinks[0].errors = {{"crc", 0}};
  gpus[1].nvlinks[1].errors = {{"crc", 7}, {"replay", 0}};
  const Findings findings = check_nvlinks(gpus);
  ASSERT_THAT(statuses(findings), ElementsAre(ok, ok, ok, ok, warning, unknown));
  EXPECT_EQ(findings[4].summary, "7 crc on link 1");
}

TEST(Report, ShowsTheOtherMachinesWordsAsText) {
  const std::string words = "\xc3\xa9\x1b[2J\xc2\x9b\xff\xe0\x80\x9b";
  const Findings findings{{"rail", words, warning, words, words}};
  testing::internal::CaptureStdout();
  print_table(findings);
  const std::string table = testing::internal::GetCapturedStdout();
  const std::string shown = "\xc3\xa9?[2J??????";
  EXPECT_THAT(table, HasSubstr(shown + ": " + shown));
  EXPECT_THAT(table, HasSubstr("cure: " + shown));

  testing::internal::CaptureStdout();
  print_json(findings, true);
  EXPECT_THAT(testing::internal::GetCapturedStdout(), HasSubstr(R"(\u00e9\u001b[2J\u009b\ufffd)"));
}

}  // namespace
}  // namespace peerlane::cli
