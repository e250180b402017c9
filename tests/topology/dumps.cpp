#include "dumps.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <stdexcept>

namespace peerlane::test {
namespace {

std::string nccl_gpu(int gpu) {
  return fmt::format(
      R"(<pci busid="0051:{:X}:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
<gpu dev="{}" sm="80"><nvlink target="0051:{:x}:00.0" count="12" tclass="0x030200"/></gpu>
</pci>
)",
      0x1a + 0x10 * gpu, gpu, 0x1a + 0x10 * (gpu ^ 1));
}

std::string nccl_nic(int nic) {
  return fmt::format(
      R"(<pci busid="0051:{}9:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
<nic><net name="mlx5_{}" speed="100000" port="1" gdr="1"/></nic>
</pci>
)",
      1 + 4 * nic, nic);
}

std::string hwloc_gpu(int gpu) {
  return fmt::format(
      R"x(<object type="PCIDev" gp_index="5{0}" pci_busid="0051:{1:x}:00.0" pci_type="0302 [10de:20b5] [0000:0000] a1" pci_link_speed="31.507692">
<object type="OSDev" gp_index="6{0}" name="nvml{0}" osdev_type="1"><info name="GPUModel" value="NVIDIA A100 80GB PCIe"/></object>
</object>
)x",
      gpu, 0x1a + 0x10 * gpu);
}

std::string hwloc_nic(int nic) {
  return fmt::format(
      R"(<object type="PCIDev" gp_index="7{0}" pci_busid="0051:{1}9:00.0" pci_type="0207 [15b3:101b] [0000:0000] 00" pci_link_speed="15.753846">
<object type="OSDev" gp_index="8{0}" name="fabric{0}" osdev_type="2"/>
<object type="OSDev" gp_index="9{0}" name="mlx5_{0}" osdev_type="3"/>
</object>
)",
      nic, 1 + 4 * nic);
}

/// Numbers its bridges as it makes them.
class Bridges {
 public:
  std::string host(const std::string& below) {
    return fmt::format(
        R"(<object type="Bridge" gp_index="{}" bridge_type="0-1" depth="0" bridge_pci="0051:[00-ff]">)"
        "\n{}</object>\n",
        ++last_, below);
  }

  std::string port(const std::string& below) {
    ++last_;
    return fmt::format(
        R"(<object type="Bridge" gp_index="{0}" bridge_type="1-1" depth="1" bridge_pci="0051:[00-ff]" pci_busid="0051:{0:x}:00.0" pci_type="0604 [1000:c010] [0000:0000] 00">)"
        "\n{1}</object>\n",
        last_, below);
  }

  /// A switch with two ports.
  std::string fork(const std::string& one, const std::string& other) {
    const std::string first = port(one);
    return port(first + port(other));
  }

 private:
  int last_ = 200;
};

std::string hwloc_package(int index, const std::string& devices) {
  const std::string sets = fmt::format(
      R"(os_index="{0}" cpuset="0x{1}" complete_cpuset="0x{1}" nodeset="0x{1}" complete_nodeset="0x{1}")",
      index, index + 1);
  return fmt::format(R"(<object type="Package" {0} gp_index="1{1}">
<object type="NUMANode" {0} gp_index="2{1}" local_memory="1073741824"/>
<object type="PU" {0} gp_index="3{1}"/>
{2}</object>
)",
                     sets, index, devices);
}

}  // namespace

std::string bridged_matrix() {
  return "\tGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID\n"
         "GPU0\t X \tNV12\tSYS\tSYS\tPXB\tSYS\t0-13,28-41\t0\t\tN/A\n"
         "GPU1\tNV12\t X \tSYS\tSYS\tPXB\tSYS\t0-13,28-41\t0\t\tN/A\n"
         "GPU2\tSYS\tSYS\t X \tNV12\tSYS\tNODE\t14-27,42-55\t1\t\tN/A\n"
         "GPU3\tSYS\tSYS\tNV12\t X \tSYS\tNODE\t14-27,42-55\t1\t\tN/A\n"
         "NIC0\tPXB\tPXB\tSYS\tSYS\t X \tSYS\n"
         "NIC1\tSYS\tSYS\tNODE\tNODE\tSYS\t X \n"
         "\nLegend:\n\n"
         "  X    = Self\n"
         "  SYS  = Across sockets (e.g., UPI)\n"
         "  NODE = Within a node\n"
         "  NV#  = That many NVLinks\n"
         "\nNIC Legend:\n\n"
         "  NIC0: mlx5_0\n"
         "  NIC1: mlx5_1\n";
}

std::string bridged_nccl() {
  return "<system version=\"1\">\n<cpu numaid=\"0\" affinity=\"00000300,0000000f\">\n"
         "<pci busid=\"0051:01:00.0\" class=\"0x060400\">\n<pci busid=\"0051:02:00.0\" "
         "class=\"0x060400\">\n" +
         nccl_gpu(0) + nccl_gpu(1) + "</pci>\n" + nccl_nic(0) + "</pci>\n</cpu>\n<cpu numaid=\"1\">\n" +
         nccl_gpu(2) + nccl_gpu(3) + nccl_nic(1) + "</cpu>\n</system>\n";
}

std::string bridged_hwloc() {
  Bridges bridges;
  const std::string first =
      bridges.host(bridges.port(bridges.fork(bridges.fork(hwloc_gpu(0), hwloc_gpu(1)), hwloc_nic(0))));
  std::string second = bridges.port(hwloc_gpu(2));
  second = bridges.host(second + bridges.port(hwloc_gpu(3)));
  second += bridges.host(bridges.port(hwloc_nic(1)));
  return R"(<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
<object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" allowed_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3" allowed_nodeset="0x3" gp_index="1">
)" + hwloc_package(0, first) +
         hwloc_package(1, second) + "</object>\n</topology>\n";
}

std::string uniform_matrix(int gpus, std::string_view cell) {
  std::string text;
  for (int gpu = 0; gpu < gpus; ++gpu) text += fmt::format("\tGPU{}", gpu);
  for (int row = 0; row < gpus; ++row) {
    text += fmt::format("\nGPU{}", row);
    for (int column = 0; column < gpus; ++column) text += fmt::format("\t{}", row == column ? " X " : cell);
  }
  return text + "\n";
}

std::string link_status(int gpu, std::string_view name, const std::vector<std::string>& links) {
  std::string text = fmt::format("GPU {}: {} (UUID: {})\n", gpu, name, uuid_of(gpu));
  for (std::size_t i = 0; i < links.size(); ++i) text += fmt::format("\t Link {}: {}\n", i, links[i]);
  return text;
}

std::string uuid_of(int gpu) { return fmt::format("GPU-5c0ffee{}-1234-5678-9abc-def012345678", gpu); }

std::string replaced(std::string text, std::string_view part, std::string_view by) {
  EXPECT_NE(text.find(part), std::string::npos) << part;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + by.size())) {
    text.replace(at, part.size(), by);
  }
  return text;
}

std::string each_line(std::string_view text, const std::function<std::string(const std::string&)>& change) {
  std::istringstream lines{std::string(text)};
  std::string changed;
  for (std::string line; std::getline(lines, line);) changed += change(line) + "\n";
  return changed;
}

std::string class_of(const Topology& topology, std::string_view a, std::string_view b) {
  return to_string(topology.link(a, b));
}

Topology combined(const std::vector<std::string>& texts) {
  std::vector<Topology::Dump> dumps;
  dumps.reserve(texts.size());
  for (char name = 'a'; const std::string& text : texts) dumps.push_back({text, {name++}});
  return Topology::parse(dumps);
}

testing::AssertionResult refused(const std::vector<std::string>& texts,
                                 const std::vector<std::string>& words) {
  try {
    return testing::AssertionFailure() << "it was read as " << combined(texts).to_json();
  } catch (const std::invalid_argument& error) {
    for (const std::string& word : words) {
      if (std::string_view(error.what()).find(word) == std::string_view::npos) {
        return testing::AssertionFailure() << "'" << word << "' is not in: " << error.what();
      }
    }
    return testing::AssertionSuccess();
  }
}

bool has_note(const Topology& topology, std::string_view part) {
  return std::ranges::any_of(topology.notes(),
                             [&](const std::string& note) { return note.find(part) != std::string::npos; });
}

Scratch::Scratch()
    : path_(std::filesystem::path(testing::TempDir()) / fmt::format("peerlane-topology-{}", ::getpid())) {
  std::filesystem::create_directories(path_);
}

Scratch::~Scratch() { std::filesystem::remove_all(path_); }

std::filesystem::path Scratch::write(std::string_view name, std::string_view text) const {
  std::ofstream(path_ / name, std::ios::binary) << text;
  return path_ / name;
}

}  // namespace peerlane::test
