// Two GPUs on different CPU sockets, each with a NIC on its PCIe switch.

#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "network/nics.hpp"
#include "sim/hooks.hpp"
#include "support/machines.hpp"

namespace peerlane::test {
namespace {

/// The simulated machine "pcie" has these on its two sockets.
constexpr std::array gpus{0, 5};
constexpr std::int64_t bytes = 6 * mib;

/// A root port, a switch, and behind that the GPU and a NIC. They take the buses just below the GPU's.
std::string socket_xml(int number, const std::string& gpu_bus_id) {
  const std::string domain = gpu_bus_id.substr(gpu_bus_id.size() - 12, 4);
  const int gpu = std::stoi(gpu_bus_id.substr(gpu_bus_id.size() - 7, 2), nullptr, 16);
  const auto bridge = [&](int depth, int bus, int slot, int first, int last) {
    return fmt::format(
        R"(<object type="Bridge" bridge_type="1-1" depth="{1}" pci_busid="{0}:{2:02x}:{3:02x}.0" )"
        R"(bridge_pci="{0}:[{4:02x}-{5:02x}]" pci_type="0604 [1000:c030] [1000:100b] b0">)",
        domain, depth, bus, slot, first, last);
  };
  const std::string sets = fmt::format(
      R"(cpuset="0x{0}" complete_cpuset="0x{0}" nodeset="0x{0}" complete_nodeset="0x{0}")", 1 << number);
  return fmt::format(R"(
  <object type="Package" os_index="{0}" {1}>
   <object type="NUMANode" os_index="{0}" {1}/>
   <object type="PU" os_index="{0}" {1}/>
   <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="{2}:[{3:02x}-{5:02x}]">
    {6}{7}
      {8}<object type="PCIDev" pci_busid="{2}:{4:02x}:00.0" pci_type="0207 [15b3:1021] [15b3:0041] 00">
        <object type="OSDev" name="sim{0}" osdev_type="3"/>
      </object></object>
      {9}<object type="PCIDev" pci_busid="{2}:{5:02x}:00.0" pci_type="0302 [10de:26b5] [10de:169d] a1"/></object>
    </object></object>
   </object>
  </object>)",
                     number, sets, domain, gpu - 4, gpu - 1, gpu, bridge(1, gpu - 4, 1, gpu - 3, gpu),
                     bridge(2, gpu - 3, 0, gpu - 2, gpu), bridge(3, gpu - 2, 0, gpu - 1, gpu - 1),
                     bridge(3, gpu - 2, 1, gpu, gpu));
}

/// Has hwloc show that machine for as long as it lives.
class TwoSockets {
 public:
  TwoSockets() {
    const Topology bare = Topology::discover();
    std::ofstream file(path_);
    file << R"(<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
 <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3">)";
    for (const int socket : {0, 1}) file << socket_xml(socket, bare.gpus().at(gpus.at(socket)).bus_id);
    file << "\n </object>\n</topology>\n";
    setenv("HWLOC_XMLFILE", path_.c_str(), 1);
  }
  TwoSockets(const TwoSockets&) = delete;
  TwoSockets& operator=(const TwoSockets&) = delete;
  ~TwoSockets() { std::filesystem::remove(path_); }

 private:
  std::filesystem::path path_ =
      std::filesystem::temp_directory_path() / fmt::format("peerlane-{}.xml", ::getpid());
};

Route copied_across(Path path, const Options& options, const std::function<void(Link&)>& between = {}) {
  Link link({path, Memory::gpu, Memory::gpu, gpus[0], gpus[1]}, {bytes, 1}, options);
  // So that this process uses the far GPU too.
  link.near.context.allocate({1}, DType::uint8, Device::cuda(gpus[1]));
  const Selection whole = tensor_at(0, {bytes});
  const View far = link.open(whole);
  Route route;
  for (const Direction direction : directions) {
    link.fill(1 + static_cast<int>(direction));
    const Transfer transfer = link.copy(direction, link.near.view(whole), far);
    EXPECT_TRUE(succeeds(transfer));
    link.destination_model(direction) = link.source_model(direction);
    EXPECT_TRUE(link.matches_models());
    route = transfer.route();
    if (between) between(link);
  }
  return route;
}

using GpuRdmaDetour = RdmaTest;

Machines with_fast_nics(const char* gpudirect) {
  return {.both = {{"PEERLANE_SIM_MACHINE", "pcie"}, {"PEERLANE_SIM_GPUDIRECT", gpudirect}}};
}

/// Peer access across the sockets is ruled out, as on many such machines.
const Options no_peer_access{.peer_timeout = 2s, .routing = {.max_peer_class = LinkClass::node}};

TEST_F(GpuRdmaDetour, CarriesACopyAroundTheLinkBetweenTheSockets) {
  run_on(with_fast_nics("dmabuf"), [] {
    const TwoSockets machine;
    for (const Path path : {Path::one_context, Path::cuda_ipc}) {
      const Route route = copied_across(path, no_peer_access);
      EXPECT_TRUE(mentions(route, "out through sim0 and in through sim1") && !route.fallback)
          << to_string(route);
      for (const char* nic : {"sim0", "sim1"}) {
        const nics::Counters counted = nics::take_counters(nic);
        EXPECT_GE(std::min(counted.bytes_to_gpu, counted.bytes_from_gpu), bytes);
      }
    }
  });
}

TEST_F(GpuRdmaDetour, GoesThroughTheHostIfTheNicsFail) {
  run_on(with_fast_nics("dmabuf"), [] {
    const TwoSockets machine;
    const Route route =
        copied_across(Path::one_context, no_peer_access, [](Link&) { nics::cut_after("sim1", mib); });
    EXPECT_TRUE(route.fallback && mentions(route, "not by the NICs, but through the host"))
        << to_string(route);
  });
}

TEST_F(GpuRdmaDetour, IsNotTakenWithoutGpuDirectOrTheLane) {
  run_on(with_fast_nics("none"), [] {
    const TwoSockets machine;
    const Route tried = copied_across(Path::one_context, no_peer_access);
    EXPECT_TRUE(mentions(tried, "not by the NICs: sim0 cannot register")) << to_string(tried);
    Options options = no_peer_access;
    options.lanes = {{Lane::local}};
    EXPECT_TRUE(mentions(copied_across(Path::one_context, options), "rdma is not among the lanes"));
  });
}

}  // namespace
}  // namespace peerlane::test
