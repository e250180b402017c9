#include "topology/infer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

/// The switches above a device, nearest first.
std::vector<const Switch*> switches_above(const Model& model, const PciDevice& device) {
  std::vector<const Switch*> chain;
  const Switch* above = find_by(model.switches, &Switch::id, device.parent);
  for (; above != nullptr; above = find_by(model.switches, &Switch::id, above->parent))
    chain.push_back(above);
  return chain;
}

struct Seat {
  const PciDevice* device;
  std::vector<const Switch*> above;
  std::string home;
};

LinkClass class_between(const Seat& a, const Seat& b) {
  const auto card = [](std::string_view bus_id) { return bus_id.substr(0, bus_id.rfind('.')); };
  if (!a.device->bus_id.empty() && card(a.device->bus_id) == card(b.device->bus_id)) return LinkClass::pix;
  if (const auto shared = std::ranges::find_first_of(a.above, b.above); shared != a.above.end()) {
    if ((*shared)->kind == Switch::Kind::host_bridge) return LinkClass::phb;
    return a.above.front() == b.above.front() ? LinkClass::pix : LinkClass::pxb;
  }
  if (a.home.empty() || b.home.empty()) return LinkClass::unknown;
  return a.home == b.home ? LinkClass::node : LinkClass::sys;
}

template <class Wanted>
int live_links(const Gpu& gpu, Wanted&& wanted) {
  return static_cast<int>(std::ranges::count_if(
      gpu.nvlinks, [&](const NvLink& link) { return link.active != false && wanted(link); }));
}

int links_to_switches(const Gpu& gpu) {
  return live_links(gpu, [](const NvLink& link) { return link.far_end == NvLink::End::nvswitch; });
}

int links_between(const Gpu& from, const Gpu& to) {
  return live_links(from,
                    [&](const NvLink& link) { return !to.bus_id.empty() && link.far_bus_id == to.bus_id; });
}

void name_far_ends(Model& model) {
  for (Gpu& gpu : model.gpus) {
    for (NvLink& link : gpu.nvlinks) {
      if (link.far_end != NvLink::End::unknown || link.far_bus_id.empty()) continue;
      if (find_by(model.gpus, &Gpu::bus_id, link.far_bus_id) != nullptr) link.far_end = NvLink::End::gpu;
      const Switch* far = find_by(model.switches, &Switch::bus_id, link.far_bus_id);
      if (far != nullptr && far->kind == Switch::Kind::nvswitch) link.far_end = NvLink::End::nvswitch;
    }
    if (!gpu.nvlinks.empty() && live_links(gpu, [](const NvLink&) { return true; }) == 0)
      gpu.nvlinks_down = true;
  }
}

/// A table may have been printed before a link went down.
void discount_dead_links(Model& model) {
  for (const Gpu& gpu : model.gpus) {
    const int live = gpu.nvlinks_down ? 0 : live_links(gpu, [](const NvLink&) { return true; });
    for (auto& [ids, facts] : model.pairs) {
      if ((ids.first != gpu.id && ids.second != gpu.id) || facts.nvlinks <= live) continue;
      if (!gpu.nvlinks_down && facts.nvlinks > static_cast<int>(gpu.nvlinks.size()))
        continue;  // Not all are listed.
      facts.nvlinks = live;
      if (live == 0) facts.nvlink = LinkClass::unknown;
      if (model.discovered) continue;  // Only the far end took the link to be up.
      model.note(
          fmt::format("{} has {} active NVLinks, so its classes are lower than a dump says", gpu.id, live));
    }
  }
}

/// A table prints "NV12" with a switch or without. A GPU cannot have that many links to each of its peers
/// unless they are the same links.
void recognise_nvswitches(Model& model) {
  constexpr int most_links_of_a_gpu = 18;
  for (const Gpu& gpu : model.gpus) {
    std::vector<const Gpu*> peers;
    std::set<int> counts;
    for (const Gpu& peer : model.gpus) {
      if (const int count = model.facts(gpu.id, peer.id).nvlinks.value_or(0); count > 0) {
        peers.push_back(&peer);
        counts.insert(count);
      }
    }
    if (peers.empty()) continue;
    const int needed = *counts.begin() * static_cast<int>(peers.size());
    const bool has_too_few = needed > std::max(most_links_of_a_gpu, static_cast<int>(gpu.nvlinks.size()));
    for (const Gpu* peer : peers) {
      if (!has_too_few && (links_to_switches(gpu) == 0 || links_between(gpu, *peer) > 0)) continue;
      model.pairs[{gpu.id, peer->id}].nvlink = LinkClass::nvswitch;
      if (PairFacts& back = model.pairs[{peer->id, gpu.id}]; is_nvlink(back.nvlink))
        back.nvlink = LinkClass::nvswitch;
    }
  }
}

void sum_up_statuses(Model& model, PairFacts& facts) {
  using enum PeerStatus;
  if (facts.over_nvlink == ok && !is_nvlink(facts.nvlink) && facts.nvlinks != 0)
    facts.nvlink = LinkClass::nvlink;
  if (model.discovered && facts.access != unknown) return;
  const std::array statuses{facts.read, facts.write, facts.atomics, facts.over_nvlink, facts.over_pcie};
  const PeerStatus read_or_write = facts.read != unknown ? facts.read : facts.write;
  const PeerStatus best = std::ranges::count(statuses, ok) != 0 ? ok : read_or_write;
  // A table without its command may only repeat one that has it.
  const bool is_repeated = best != unknown && std::ranges::count(statuses, facts.access) != 0;
  facts.access = is_repeated ? best : worse_access(model, facts.access, best);
  if (facts.access == unknown && facts.nvlinks == 0) facts.access = facts.over_pcie;
}

void fill_numa_nodes(Model& model) {
  for (Nic& nic : model.nics) {
    for (const Gpu& gpu : model.gpus) {
      if (!nic.numa_node && model.facts(nic.id, gpu.id).pcie <= LinkClass::node)
        nic.numa_node = gpu.numa_node;
    }
  }
  for (const Gpu& gpu : model.gpus) {
    if (gpu.numa_node && find_by(model.numa_nodes, &NumaNode::index, gpu.numa_node) == nullptr) {
      model.numa_nodes.push_back(
          {.index = *gpu.numa_node, .package = {}, .cpus = gpu.cpus, .memory_bytes = {}});
    }
  }
  std::ranges::sort(model.numa_nodes, {}, &NumaNode::index);
}

}  // namespace

std::string add_switch(Model& model, Switch added) {
  constexpr std::array prefixes{"HOST", "SW", "NVSW"};
  auto number = std::ranges::count(model.switches, added.kind, &Switch::kind);
  do {
    added.id = fmt::format("{}{}", prefixes.at(static_cast<std::size_t>(added.kind)), number++);
  } while (find_by(model.switches, &Switch::id, added.id) != nullptr);
  return model.switches.emplace_back(std::move(added)).id;
}

void add_nvswitch(Model& model, const std::string& bus_id) {
  if (bus_id.empty() || find_by(model.switches, &Switch::bus_id, bus_id) != nullptr) return;
  Switch added;
  added.kind = Switch::Kind::nvswitch;
  added.bus_id = bus_id;
  add_switch(model, added);
}

void number_gpus(Model& model) {
  std::ranges::stable_sort(model.gpus, {},
                           [](const Gpu& gpu) { return std::pair(gpu.bus_id.size(), gpu.bus_id); });
  for (int number = 0; Gpu & gpu : model.gpus) {
    while (gpu.id.empty()) {
      if (const std::string id = gpu_id(number++); find_by(model.gpus, &Gpu::id, id) == nullptr) gpu.id = id;
    }
  }
}

void prune_switches(Model& model) {
  std::set<std::string> used;
  for (const PciDevice* device : model.devices()) {
    for (const Switch* above : switches_above(model, *device)) used.insert(above->id);
  }
  // Each comes after its parent, and the ids stay without gaps.
  std::map<std::string, std::string> new_ids;
  for (Switch& kept : std::exchange(model.switches, {})) {
    if (kept.kind != Switch::Kind::nvswitch && !used.contains(kept.id)) continue;
    kept.parent = new_ids[kept.parent];
    new_ids[kept.id] = add_switch(model, kept);
  }
  for (Gpu& gpu : model.gpus) gpu.parent = new_ids[gpu.parent];
  for (Nic& nic : model.nics) nic.parent = new_ids[nic.parent];
  for (PciDevice& device : model.unidentified) device.parent = new_ids[device.parent];
}

void classify_by_tree(Model& model, const std::map<std::string, std::string>& homes) {
  std::vector<Seat> seats;
  for (const PciDevice* device : model.devices()) {
    auto home = homes.find(device->id);
    if (home == homes.end()) home = homes.find(device->bus_id);
    seats.push_back({device, switches_above(model, *device), home == homes.end() ? "" : home->second});
  }
  for (const Seat& a : seats) {
    for (const Seat& b : seats) {
      if (&a != &b) model.pairs[{a.device->id, b.device->id}].pcie = class_between(a, b);
    }
  }
}

void count_nvlinks(Model& model) {
  for (const Gpu& a : model.gpus) {
    for (const Gpu& b : model.gpus) {
      if (&a == &b || model.facts(a.id, b.id).nvlinks) continue;
      // A dump may list a link at one end only.
      const int direct = std::max(links_between(a, b), links_between(b, a));
      const bool are_apart = a.nvlink_domain && b.nvlink_domain && a.nvlink_domain != b.nvlink_domain;
      const int switched = are_apart ? 0 : std::min(links_to_switches(a), links_to_switches(b));
      if (direct + switched == 0) continue;
      PairFacts& facts = model.pairs[{a.id, b.id}];
      facts.nvlink = switched > 0 ? LinkClass::nvswitch : LinkClass::nvlink;
      facts.nvlinks = std::min(direct + switched, max_nvlinks);
    }
  }
}

PeerStatus worse_access(Model& model, PeerStatus a, PeerStatus b) {
  using enum PeerStatus;
  if (a == unknown || b == unknown) return a == unknown ? b : a;
  if ((a == ok) != (b == ok)) {
    model.note(
        "the dumps disagree on peer access, so the worse was taken; keep each 'topo -p2p' command above its "
        "table, which tells what the table is of");
  }
  return a == ok ? b : a;
}

void complete(Model& model) {
  std::ranges::stable_sort(model.gpus, {}, [](const Gpu& gpu) { return number_after("GPU", gpu.id); });
  name_far_ends(model);
  count_nvlinks(model);
  discount_dead_links(model);
  recognise_nvswitches(model);
  for (auto& [ids, facts] : model.pairs) {
    sum_up_statuses(model, facts);
    if (facts.nvlinks == 0) facts.nvlinks.reset();  // It has served, to find contradictions.
  }
  std::erase_if(model.pairs, [](const auto& pair) { return pair.second == PairFacts{}; });
  fill_numa_nodes(model);
}

}  // namespace peerlane::topology
