#pragma once

// The hardware that the substitute driver and the substitute NVML both describe. GPUs are named by their
// index in the machine, which is NVML's number and does not depend on CUDA_VISIBLE_DEVICES.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "traffic.hpp"

namespace peerlane::sim {

constexpr std::size_t gpu_memory = std::size_t{32} << 30;

/// Names a GPU to any process of any machine.
struct Home {
  int host = 0;
  int clique = 0;  ///< Of the NVLink domain; 0 outside one.
  int index = 0;

  bool operator==(const Home&) const = default;
};

struct NvLink {
  bool to_switch = false;
  int far_end = 0;  ///< The index of the GPU or of the switch.
};

struct Slot {
  int socket = 0;
  int host_bridge = 0;   ///< These three are numbered across the machine.
  int outer_switch = 0;  ///< 0 for none.
  int inner_switch = 0;
  std::vector<NvLink> links{};
};

struct PciAddress {
  int domain = 0;
  int bus = 0;
};

struct Chassis {
  enum class PeerAccess { none, over_nvlink, all };

  /// From PEERLANE_SIM_MACHINE, PEERLANE_SIM_HOST and PEERLANE_SIM_CLIQUE.
  static Chassis from_environment();

  std::string model = "Simulated GPU";
  int compute_major = 9;
  int compute_minor = 0;
  int pcie_generation = 5;
  int nvlink_generation = 0;
  unsigned nvlink_mb_per_s = 0;  ///< Of one link, one way.
  PeerAccess peer_access = PeerAccess::all;
  std::vector<Slot> slots{};
  int host = 0;
  int clique = 0;

  [[nodiscard]] int gpu_count() const { return static_cast<int>(slots.size()); }
  [[nodiscard]] Home home(int index) const { return {host, clique, index}; }
  [[nodiscard]] bool shares_domain_with(const Home& other) const {
    return clique != 0 && other.clique == clique;
  }

  [[nodiscard]] bool joined_by_nvlink(int a, int b) const;
  /// Whether the GPU at `index` can be given access to memory that lives there.
  [[nodiscard]] bool reaches(int index, const Home& memory) const;

  [[nodiscard]] std::array<std::uint8_t, 16> uuid(int index) const;
  /// Such as "GPU-51000300-...".
  [[nodiscard]] std::string uuid_text(int index) const;

  /// The indices that a value of CUDA_VISIBLE_DEVICES names, up to its first entry that names none.
  [[nodiscard]] std::vector<int> visible(const char* devices) const;
};

/// In PCI domains that no real machine is likely to have, so that sysfs knows nothing of them.
PciAddress gpu_address(int index);
PciAddress switch_address(int index);

std::vector<std::string> split(std::string_view list, char separator);

/// A test that sets a variable wrongly must not pass on some other machine than it meant.
[[noreturn]] void reject_setting(std::string_view variable, std::string_view value);

}  // namespace peerlane::sim
