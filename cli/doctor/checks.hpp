#pragma once

// The checks that only read. Each gives at least one finding.

#include <optional>
#include <span>
#include <string>

#include "doctor/finding.hpp"
#include "doctor/system.hpp"
#include "peerlane/hardware.hpp"

namespace peerlane::cli {

struct Devices {
  std::span<const peerlane::Gpu> gpus;
  std::span<const Nic> nics;
};

/// A GPU that this process can use, as the CUDA driver describes it.
struct UsableGpu {
  int index = 0;
  /// As the topology names it.
  std::string id;
  std::optional<bool> gpudirect_rdma{};
  std::optional<bool> dma_buf{};
};

Findings check_acs(const System& system, const Devices& devices);
Findings check_iommu(const System& system, const Devices& devices);
Findings check_pcie_links(const System& system, const Devices& devices);

Findings check_nvlinks(std::span<const peerlane::Gpu> gpus);

Findings check_memlock(const System& system);
Findings check_descriptors(const System& system);
Findings check_gpudirect(const System& system, std::span<const UsableGpu> gpus);
/// `was_read` says whether one process could read its sibling's memory, if that was tried.
Findings check_ptrace(const System& system, std::optional<bool> was_read);

}  // namespace peerlane::cli
