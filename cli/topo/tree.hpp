#pragma once

// The machine as a tree for each NUMA node, with GPUs and NICs as the leaves.

#include <optional>
#include <string>
#include <vector>

#include "peerlane/topology.hpp"

namespace peerlane::cli {

struct Branch {
  enum class Kind { numa_node, host_bridge, pcie_switch };

  Kind kind = Kind::numa_node;
  /// Tells it from its siblings.
  std::string key;
  std::optional<int> numa_node{};
  std::vector<Branch> branches{};
  std::vector<const peerlane::Gpu*> gpus{};
  /// NICs, and devices that are unidentified.
  std::vector<const PciDevice*> others{};
};

/// Where a dump has only the classes of pairs, it has the switches and bridges that those imply. The result
/// points into `topology`.
std::vector<Branch> grow_trees(const Topology& topology);

}  // namespace peerlane::cli
