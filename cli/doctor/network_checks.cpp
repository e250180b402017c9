#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "doctor/checks.hpp"
#include "topo/words.hpp"

namespace peerlane::cli {
namespace {

Finding check_port(const RdmaPort& port) {
  const auto finding = [&](Status status, std::string summary, const char* cure = "") {
    return Finding{"rdma_port", port.name, status, std::move(summary), cure};
  };
  if (port.obstacle.empty()) {
    return finding(Status::ok, joined({"active", port.link_layer, format_link_rate(port.mbit_per_s),
                                       fmt::format("MTU {}, GID {}", port.mtu, to_string(port.gids.at(0)))},
                                      ", "));
  }
  if (mentions(port.obstacle, "PEERLANE_NICS")) return finding(Status::skipped, port.obstacle);
  if (mentions(port.obstacle, "PEERLANE_GID_INDEX")) {
    return finding(Status::warning, port.obstacle,
                   "unset PEERLANE_GID_INDEX, or set it to an index that 'ibv_devinfo -v' lists");
  }
  if (mentions(port.obstacle, "GID")) {
    return finding(Status::warning, port.obstacle,
                   "'rdma link' names its interface, which must be in this network namespace; give that an "
                   "address with 'ip address add'");
  }
  return finding(Status::warning, port.obstacle,
                 "check its cable and switch port; for RoCE bring its interface up, and for InfiniBand see "
                 "that a subnet manager runs; if it is meant to be unused, name the others in PEERLANE_NICS");
}

}  // namespace

Findings check_rdma_ports(const System& system, const Network& network) {
  Findings findings;
  for (const RdmaPort& port : network.ports) findings.push_back(check_port(port));
  if (!findings.empty()) return findings;
  const std::vector<std::string> devices = system.rdma_devices();
  if (devices.empty()) return {{"rdma_port", "", Status::skipped, "there is no RDMA device"}};
  return {
      {"rdma_port", "", Status::warning,
       fmt::format("the kernel has {}, but for this process {}", fmt::join(devices, ", "),
                   network.against_rdma),
       "install rdma-core with the card's provider (Debian: ibverbs-providers), load ib_uverbs, and give a "
       "container /dev/infiniband; iWARP and EFA devices cannot be used"}};
}

Findings check_interfaces(const Network& network) {
  Findings findings;
  for (const NetworkInterface& each : network.interfaces) {
    if (!each.is_offered) continue;
    const char* remark = each.kind == "bridge"     ? "a bridge, and so offered last"
                         : each.kind == "loopback" ? "no other machine can reach it"
                                                   : "";
    findings.push_back({"interface", each.name, Status::ok,
                        joined({fmt::format("listen=\"auto\" offers {}", fmt::join(each.addresses, ", ")),
                                format_link_rate(each.mbit_per_s), remark},
                               "; ")});
  }
  if (findings.empty()) return {{"interface", "", Status::skipped, "none is up and has an address"}};
  return findings;
}

Finding judge_gpudirect(const System& system, std::string subject, const std::string& obstacle) {
  const auto finding = [&](Status status, std::string summary, const char* cure = "") {
    return Finding{"gpudirect", std::move(subject), status, std::move(summary), cure};
  };
  if (obstacle.empty()) return finding(Status::ok, "the NIC wrote a pattern to the GPU, and read it back");
  if (mentions(obstacle, "garbles")) {
    return finding(
        Status::failed, obstacle.substr(0, obstacle.find("; ")),
        "turn ACS off and boot with iommu=pt, or in a virtual machine have the host's owner do so");
  }
  const auto warning = [&](const char* cure) {
    return finding(Status::warning, fmt::format("its traffic crosses host memory: {}", obstacle), cure);
  };
  if (mentions(obstacle, "has no GPUDirect"))
    return warning("use a data-centre or workstation GPU; GeForce cards lack it");
  if (mentions(obstacle, "flushed")) return warning("update the NVIDIA driver");
  if (mentions(obstacle, "memlock limit")) return warning("raise the limit, as the check memlock says");
  if (mentions(obstacle, "its trial on") || system.has_module("nvidia_peermem") ||
      system.has_module("nv_peer_mem"))
    return warning("see the checks rdma, acs and iommu, and look in dmesg for the NIC's complaint");
  return warning("run 'modprobe nvidia-peermem', or use NVIDIA's open kernel modules on Linux 5.12 or later");
}

}  // namespace peerlane::cli
