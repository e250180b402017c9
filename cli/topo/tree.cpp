#include "topo/tree.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace peerlane::cli {
namespace {

/// For each device, the first device of its group.
using Groups = std::vector<std::size_t>;

Branch& branch_among(std::vector<Branch>& siblings, Branch::Kind kind, const std::string& key) {
  const auto found = std::ranges::find_if(
      siblings, [&](const Branch& each) { return each.kind == kind && each.key == key; });
  return found != siblings.end() ? *found : siblings.emplace_back(Branch{kind, key});
}

class Grower {
 public:
  explicit Grower(const Topology& topology) : topology_(topology) {
    for (const PciDevice& device : topology.gpus()) devices_.push_back(&device);
    for (const PciDevice& device : topology.nics()) devices_.push_back(&device);
    for (const PciDevice& device : topology.unidentified()) devices_.push_back(&device);
    for (const PciDevice* a : devices_) {
      for (const PciDevice* b : devices_) classes_.push_back(topology.link(a->id, b->id).pcie_class);
    }
  }

  std::vector<Branch> grow() const {
    const Groups nodes = groups_by([&](std::size_t a, std::size_t b) { return share_a_node(a, b); });
    std::vector<std::pair<LinkClass, Groups>> levels;
    for (const LinkClass level : {LinkClass::phb, LinkClass::pxb, LinkClass::pix})
      levels.emplace_back(level,
                          groups_by([&](std::size_t a, std::size_t b) { return between(a, b) <= level; }));

    std::vector<Branch> trees;
    for (std::size_t i = 0; i < devices_.size(); ++i) {
      Branch* branch = &branch_among(trees, Branch::Kind::numa_node, std::to_string(nodes[i]));
      if (!branch->numa_node)
        branch->numa_node = devices_[i]->numa_node ? devices_[i]->numa_node : only_node();
      for (const Switch* above : switches_above(*devices_[i])) {
        const bool is_bridge = above->kind == Switch::Kind::host_bridge;
        branch = &branch_among(branch->branches,
                               is_bridge ? Branch::Kind::host_bridge : Branch::Kind::pcie_switch, above->id);
      }
      for (const auto& [level, groups] : levels) {
        // NICs that are near only to one another are more likely the ports of one card.
        if (groups[i] >= topology_.gpus().size()) continue;
        if (!devices_[i]->parent.empty() || !has_pair_of(level, groups, groups[i])) continue;
        branch = &branch_among(
            branch->branches, level == LinkClass::phb ? Branch::Kind::host_bridge : Branch::Kind::pcie_switch,
            std::string(to_string(level)) + std::to_string(groups[i]));
      }
      if (i < topology_.gpus().size()) {
        branch->gpus.push_back(&topology_.gpus()[i]);
      } else {
        branch->others.push_back(devices_[i]);
      }
    }
    return trees;
  }

 private:
  LinkClass between(std::size_t a, std::size_t b) const { return classes_[a * devices_.size() + b]; }

  std::string_view cpus_of(std::size_t i) const {
    return i < topology_.gpus().size() ? std::string_view(topology_.gpus()[i].cpus) : "";
  }

  /// Only a source that knows a node's memory is sure to list every node.
  std::optional<int> only_node() const {
    const std::vector<NumaNode>& nodes = topology_.numa_nodes();
    return nodes.size() == 1 && nodes[0].memory_bytes ? std::optional(nodes[0].index) : std::nullopt;
  }

  /// True if nothing ties it to a NUMA node or to another device.
  bool is_adrift(std::size_t i) const {
    for (std::size_t other = 0; other < devices_.size(); ++other) {
      if (other != i && between(i, other) <= LinkClass::node) return false;
    }
    return !devices_[i]->numa_node && cpus_of(i).empty();
  }

  bool share_a_node(std::size_t a, std::size_t b) const {
    if (only_node()) return true;
    if (devices_[a]->numa_node && devices_[b]->numa_node)
      return devices_[a]->numa_node == devices_[b]->numa_node;
    if (!cpus_of(a).empty() && !cpus_of(b).empty()) return cpus_of(a) == cpus_of(b);
    return between(a, b) <= LinkClass::node || (is_adrift(a) && is_adrift(b));
  }

  Groups groups_by(const std::function<bool(std::size_t, std::size_t)>& belong_together) const {
    Groups groups(devices_.size());
    std::iota(groups.begin(), groups.end(), 0);
    for (std::size_t a = 0; a < groups.size(); ++a) {
      for (std::size_t b = 0; b < a; ++b) {
        const std::size_t kept = std::min(groups[a], groups[b]);
        const std::size_t merged = std::max(groups[a], groups[b]);
        if (kept != merged && belong_together(a, b)) std::ranges::replace(groups, merged, kept);
      }
    }
    return groups;
  }

  bool has_pair_of(LinkClass level, const Groups& groups, std::size_t group) const {
    for (std::size_t a = 0; a < groups.size(); ++a) {
      for (std::size_t b = 0; b < a && groups[a] == group; ++b) {
        if (groups[b] == group && between(a, b) == level) return true;
      }
    }
    return false;
  }

  /// From the top down.
  std::vector<const Switch*> switches_above(const PciDevice& device) const {
    const std::vector<Switch>& all = topology_.switches();
    std::vector<const Switch*> chain;
    for (const PciDevice* below = &device; chain.size() < all.size(); below = chain.front()) {
      const auto above = std::ranges::find(all, below->parent, &Switch::id);
      if (above == all.end()) break;
      chain.insert(chain.begin(), &*above);
    }
    return chain;
  }

  const Topology& topology_;
  /// The GPUs come first.
  std::vector<const PciDevice*> devices_;
  std::vector<LinkClass> classes_;
};

}  // namespace

std::vector<Branch> grow_trees(const Topology& topology) { return Grower(topology).grow(); }

}  // namespace peerlane::cli
