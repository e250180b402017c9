#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "doctor/checks.hpp"

namespace peerlane::cli {
namespace {

constexpr const char* no_peers = "it matters only to a GPU that has another GPU or an RDMA NIC beside it";
constexpr const char* hidden_by_host = "this is a virtual machine, which cannot see its host's setting";
constexpr const char* reseat =
    "move the card to a slot with all its lanes; if it is in one, reseat it, and check the riser and the "
    "BIOS's bifurcation setting";

/// The GPUs and the RDMA NICs: what may write straight to a GPU. Nothing if there is no GPU.
std::vector<const PciDevice*> peers_among(const Devices& devices) {
  std::vector<const PciDevice*> peers;
  for (const PciDevice& gpu : devices.gpus) peers.push_back(&gpu);
  for (const Nic& nic : devices.nics) {
    if (!devices.gpus.empty() && nic.rdma.value_or(false)) peers.push_back(&nic);
  }
  return peers;
}

using Ports = std::vector<std::string>;

/// The downstream ports at which traffic between two devices turns around. None if it reaches the CPU anyway.
Ports ports_between(const Ports& a, const Ports& b) {
  const auto [in_a, in_b] = std::ranges::mismatch(a, b);
  const auto shared = static_cast<std::size_t>(in_a - a.begin());
  Ports between;
  if (shared < 2) return between;
  for (const Ports* ports : {&a, &b}) {
    for (std::size_t i = shared + shared % 2; i < ports->size(); i += 2) between.push_back((*ports)[i]);
  }
  return between;
}

std::string describe(std::optional<int> generation, int width) {
  return generation ? fmt::format("generation {} x{}", *generation, width) : fmt::format("x{}", width);
}

/// What holds a link back above the device itself. A virtual machine's bridges have made-up speeds.
std::optional<Finding> check_ports(const System& system, const PciDevice& device, int width) {
  const Ports ports = system.ports_above(device.bus_id).value_or(Ports{});
  if (ports.empty() || system.is_virtual_machine()) return std::nullopt;
  for (std::size_t upstream = 1; upstream < ports.size(); upstream += 2) {
    const PcieLink link = system.pcie_link(ports[upstream]);
    if (!link.width || !link.max_width || *link.width >= std::min(*link.max_width, width)) continue;
    return Finding{"pcie", device.id, Status::warning,
                   fmt::format("the switch at {} above it has a link of x{}, and could have x{}",
                               ports[upstream], *link.width, *link.max_width),
                   "reseat the switch's board and its cables, and check the BIOS's bifurcation setting"};
  }
  const std::optional<int> slot = system.pcie_link(ports.back()).max_generation;
  const std::optional<int> card = system.pcie_link(device.bus_id).max_generation;
  if (!slot || !card || *slot >= *card) return std::nullopt;
  return Finding{
      "pcie", device.id, Status::warning,
      fmt::format("the card has generation {}, and its slot only {}", *card, *slot),
      "use a faster slot if the board has one, and see that the BIOS does not cap the link's speed"};
}

Finding check_link(const System& system, const PciDevice& device, bool is_gpu) {
  const PcieLink link =
      device.pcie.width && device.pcie.max_width ? device.pcie : system.pcie_link(device.bus_id);
  if (!link.width || !link.max_width) return {"pcie", device.id, Status::unknown, "its link cannot be read"};
  if (*link.width < *link.max_width) {
    return {"pcie", device.id, Status::warning,
            fmt::format("its link is narrowed to x{}, from x{}", *link.width, *link.max_width), reseat};
  }
  if (std::optional<Finding> finding = check_ports(system, device, *link.width)) return *finding;

  const std::string now = describe(link.generation, *link.width);
  if (!link.generation || link.generation >= link.max_generation) return {"pcie", device.id, Status::ok, now};
  if (is_gpu) {
    return {"pcie", device.id, Status::ok,
            fmt::format("{}; at generation {} just now, as is usual for an idle GPU",
                        describe(link.max_generation, *link.width), *link.generation)};
  }
  return {"pcie", device.id, Status::warning,
          fmt::format("its link runs at {}, and could at generation {}", now, *link.max_generation), reseat};
}

Finding check_iommu_of(const System& system, const PciDevice& device) {
  const auto finding = [&](Status status, const char* summary, const char* cure = "") {
    return Finding{"iommu", device.id, status, summary, cure};
  };
  const Iommu iommu = system.iommu(device.bus_id);
  if (iommu == Iommu::unknown) return finding(Status::unknown, "sysfs does not say whether it translates");
  if (iommu == Iommu::off) return finding(Status::ok, "off");
  if (iommu == Iommu::passes_through) return finding(Status::ok, "on, and passes addresses through");
  if (system.is_behind_smmu(device.bus_id))
    return finding(Status::ok, "the SMMU translates, as is usual on Arm");
  return finding(Status::warning,
                 "it translates addresses, which can slow, drop or garble peer traffic over PCIe",
                 "boot with iommu=pt, or turn VT-d or AMD-Vi off in the BIOS");
}

}  // namespace

Findings check_acs(const System& system, const Devices& devices) {
  const std::vector<const PciDevice*> peers = peers_among(devices);
  if (peers.size() < 2) return {{"acs", "", Status::skipped, no_peers}};
  if (system.is_virtual_machine()) return {{"acs", "", Status::unknown, hidden_by_host}};

  Findings findings;
  std::vector<Ports> above;
  for (const PciDevice* peer : peers) {
    const std::optional<Ports> ports = system.ports_above(peer->bus_id);
    if (!ports) findings.push_back({"acs", peer->id, Status::unknown, "sysfs does not show its PCIe ports"});
    above.push_back(ports.value_or(Ports{}));
  }
  std::set<std::string> ports;
  for (std::size_t gpu = 0; gpu < devices.gpus.size(); ++gpu) {
    for (std::size_t other = gpu + 1; other < peers.size(); ++other) {
      for (const std::string& port : ports_between(above[gpu], above[other])) ports.insert(port);
    }
  }

  for (const std::string& port : ports) {
    const std::optional<bool> redirects = system.acs_redirects(port);
    if (!redirects) {
      findings.push_back({"acs", port, Status::unknown, "the switch port's settings cannot be read",
                          "run the doctor as root, outside any container"});
    } else if (*redirects) {
      findings.push_back({"acs", port, Status::warning,
                          "the switch port sends peer traffic up to the CPU, which slows it and can stall it",
                          "turn ACS off in the BIOS, or until the next boot with 'setpci -s PORT "
                          "ECAP_ACS+0x6.w=0000'; a host of virtual machines needs it on"});
    } else {
      findings.push_back({"acs", port, Status::ok, "the switch port lets peer traffic through"});
    }
  }
  if (findings.empty()) return {{"acs", "", Status::ok, "no peer traffic turns around in a PCIe switch"}};
  return findings;
}

Findings check_iommu(const System& system, const Devices& devices) {
  const std::vector<const PciDevice*> peers = peers_among(devices);
  if (peers.size() < 2) return {{"iommu", "", Status::skipped, no_peers}};
  if (system.is_virtual_machine()) return {{"iommu", "", Status::unknown, hidden_by_host}};
  Findings findings;
  for (const PciDevice* peer : peers) findings.push_back(check_iommu_of(system, *peer));
  return findings;
}

Findings check_pcie_links(const System& system, const Devices& devices) {
  Findings findings;
  for (const Gpu& gpu : devices.gpus) {
    findings.push_back(
        gpu.c2c_gb_per_s ? Finding{"pcie", gpu.id, Status::skipped, "NVLink-C2C carries its data to the CPU"}
                         : check_link(system, gpu, true));
  }
  for (const Nic& nic : devices.nics) {
    if (nic.rdma.value_or(false)) findings.push_back(check_link(system, nic, false));
  }
  if (findings.empty()) return {{"pcie", "", Status::skipped, "there is no GPU and no RDMA NIC"}};
  return findings;
}

}  // namespace peerlane::cli
