#pragma once

// The checks that only read. Each gives at least one finding.

#include <optional>
#include <span>
#include <string>

#include "doctor/finding.hpp"
#include "doctor/system.hpp"
#include "network.hpp"
#include "peerlane/hardware.hpp"

namespace peerlane::cli {

struct Devices {
  std::span<const peerlane::Gpu> gpus;
  std::span<const Nic> nics;
};

/// A GPU that this process can use.
struct UsableGpu {
  int index = 0;
  /// As the topology names it.
  std::string id;
};

Findings check_acs(const System& system, const Devices& devices);
Findings check_iommu(const System& system, const Devices& devices);
Findings check_pcie_links(const System& system, const Devices& devices);

Findings check_nvlinks(std::span<const peerlane::Gpu> gpus);

Findings check_rdma_ports(const System& system, const Network& network);
Findings check_interfaces(const Network& network);
/// `obstacle` is what the trial of one GPU and NIC met, and is empty if it passed.
Finding judge_gpudirect(const System& system, std::string subject, const std::string& obstacle);

Findings check_memlock(const System& system, bool has_rdma);
Findings check_descriptors(const System& system);
/// `was_read` says whether one process could read its sibling's memory, if that was tried.
Findings check_ptrace(const System& system, std::optional<bool> was_read);

}  // namespace peerlane::cli
