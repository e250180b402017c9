#pragma once

// What Linux says of the machine. It only reads, and what it cannot read is left empty.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "peerlane/hardware.hpp"

namespace peerlane::cli {

struct ResourceLimit {
  static constexpr std::uint64_t unlimited = UINT64_MAX;

  std::uint64_t soft = 0;
  std::uint64_t hard = 0;
};

/// What the IOMMU does with a device's DMA.
enum class Iommu { unknown, off, passes_through, translates };

class System {
 public:
  /// `root` holds `sys` and `proc`.
  explicit System(std::filesystem::path root = "/") : root_(std::move(root)) {}

  bool is_virtual_machine() const;
  bool has_module(std::string_view name) const;
  /// Such as "mlx5_0".
  std::vector<std::string> rdma_devices() const;

  /// By its name in `/proc/self/limits`, such as "Max open files".
  std::optional<ResourceLimit> limit(std::string_view name) const;
  /// Yama's, where the kernel has it.
  std::optional<int> ptrace_scope() const;

  /// The bus ids of the bridges above a device: its root port, then each switch's upstream and downstream
  /// port. Nothing if sysfs lacks the device.
  std::optional<std::vector<std::string>> ports_above(std::string_view bus_id) const;
  PcieLink pcie_link(std::string_view bus_id) const;
  Iommu iommu(std::string_view bus_id) const;
  /// True for Arm's IOMMU.
  bool is_behind_smmu(std::string_view bus_id) const;
  /// Whether ACS makes a port send peer traffic up to the CPU. Only root can read that.
  std::optional<bool> acs_redirects(std::string_view bus_id) const;

 private:
  std::filesystem::path device(std::string_view bus_id) const;

  std::filesystem::path root_;
};

}  // namespace peerlane::cli
