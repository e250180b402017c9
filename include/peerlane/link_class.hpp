#pragma once

#include <cstdint>
#include <string_view>

#include "peerlane/export.hpp"

namespace peerlane {

/// How two devices of one machine are joined, nearest first. The names are those of `nvidia-smi topo -m`.
enum class LinkClass : std::uint8_t {
  self,
  nvlink,    ///< NVLinks, with no switch known to lie between.
  nvswitch,  ///< NVLinks, through NVSwitches.
  pix,       ///< At most one PCIe switch.
  pxb,       ///< Several PCIe switches.
  phb,       ///< A PCIe host bridge.
  node,      ///< Several host bridges of one NUMA node.
  sys,       ///< The interconnect between NUMA nodes.
  unknown,
};

constexpr bool is_nvlink(LinkClass link) { return link == LinkClass::nvlink || link == LinkClass::nvswitch; }

/// "X", "NVLink", "NVSwitch", "PIX", "PXB", "PHB", "NODE", "SYS" or "unknown".
PEERLANE_API std::string_view to_string(LinkClass link);

/// Takes those names in any case, and "SOC" for "SYS". Throws `std::invalid_argument` for any other.
PEERLANE_API LinkClass parse_link_class(std::string_view name);

}  // namespace peerlane
