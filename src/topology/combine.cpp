#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <set>

#include "topology/infer.hpp"
#include "topology/limits.hpp"
#include "topology/reading.hpp"
#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

template <class Value>
void fill(std::optional<Value>& known, const std::optional<Value>& more) {
  if (!known) known = more;
}

void fill(std::string& known, const std::string& more) {
  if (known.empty()) known = more;
}

bool differ(const std::string& a, const std::string& b) { return !a.empty() && !b.empty() && a != b; }

void fill(PciDevice& known, const PciDevice& more) {
  fill(known.name, more.name);
  fill(known.bus_id, more.bus_id);
  fill(known.parent, more.parent);
  fill(known.numa_node, more.numa_node);
  fill(known.pcie.generation, more.pcie.generation);
  fill(known.pcie.width, more.pcie.width);
  fill(known.pcie.max_generation, more.pcie.max_generation);
  fill(known.pcie.max_width, more.pcie.max_width);
  fill(known.pcie.gb_per_s, more.pcie.gb_per_s);
}

void fill(NvLink& known, const NvLink& more) {
  fill(known.active, more.active);
  fill(known.far_bus_id, more.far_bus_id);
  fill(known.gb_per_s, more.gb_per_s);
  if (known.far_end == NvLink::End::unknown) known.far_end = more.far_end;
  // Counters only grow, so the larger is the later.
  for (const auto& [name, count] : more.errors) known.errors[name] = std::max(known.errors[name], count);
}

std::string spelled(const PairFacts& facts) {
  if (facts.nvlinks > 0) return fmt::format("NV{}", *facts.nvlinks);
  return facts.pcie == LinkClass::unknown ? "without NVLinks" : std::string(to_string(facts.pcie));
}

/// Asks whether a dump has that GPU, and tells the fact in question.
template <class Tells>
auto about_gpu(std::string id, Tells tells) {
  return [id = std::move(id), tells](const Model& model) {
    const Gpu* gpu = model.find_gpu(id);
    return gpu != nullptr && tells(*gpu);
  };
}

/// Adds one reading to the machine so far.
class Addition {
 public:
  Addition(Model& model, const Reading& reading, std::span<const Reading> earlier)
      : model_(model), reading_(reading), earlier_(earlier) {}

  void add() {
    const Model& more = reading_.model;
    add_switches();
    for (const Gpu& gpu : more.gpus) add_gpu(gpu);
    for (const Nic& nic : more.nics) add_nic(nic);
    for (const PciDevice& device : more.unidentified) add_unidentified(device);
    for (const NumaNode& node : more.numa_nodes) add_numa_node(node);
    for (const auto& [ends, facts] : more.pairs) {
      if (ids_.contains(ends.first) && ids_.contains(ends.second))
        add_pair(ids_[ends.first], ids_[ends.second], facts);
    }
    for (Measurement measurement : more.measurements) {
      measurement.src = ids_[measurement.src];
      measurement.dst = ids_[measurement.dst];
      model_.record(measurement);
    }
    for (const std::string& note : more.notes) model_.note(note);
    model_.discovered = model_.discovered || more.discovered;
    reading_.place.reject_any(excess_in(model_));
    check_ids();
  }

 private:
  /// Names the first earlier reading that says otherwise.
  [[noreturn]] void contradict(const std::function<bool(const Model&)>& says_otherwise, std::string_view here,
                               std::string_view there) const {
    if (earlier_.empty()) reading_.place.reject(fmt::format("{} here, but also {}", here, there));
    const auto other = std::ranges::find_if(earlier_, says_otherwise, &Reading::model);
    reading_.place.reject(
        fmt::format("{} here, but {} earlier (see {}); give dumps of one machine at one time", here, there,
                    (other != earlier_.end() ? *other : earlier_.front()).place.spelled()));
  }

  void check_ids() const {
    std::set<std::string_view> ids;
    for (const PciDevice* device : model_.devices()) {
      if (!ids.insert(device->id).second)
        reading_.place.reject(fmt::format(
            "{} is another kind of device here than earlier; give dumps of one machine", device->id));
    }
  }

  bool is_printed() const { return reading_.kind == Reading::Kind::nvidia; }

  /// Two trees cannot be laid over each other, so the first stands.
  void add_switches() {
    const bool has_tree = std::ranges::any_of(
        model_.switches, [](const Switch& s) { return s.kind != Switch::Kind::nvswitch; });
    for (Switch added : reading_.model.switches) {
      if (has_tree && added.kind != Switch::Kind::nvswitch) continue;
      added.parent = parents_[added.parent];
      if (Switch* known =
              added.bus_id.empty() ? nullptr : find_by(model_.switches, &Switch::bus_id, added.bus_id)) {
        added.parent.clear();  // It may lie below the one that is known.
        fill(*known, added);
      } else {
        parents_[added.id] = add_switch(model_, added);
      }
    }
  }

  /// A sandbox may give all its GPUs one bus id, so those already matched are passed over.
  Gpu* with_same(std::string Gpu::*member, const Gpu& gpu) {
    const auto found = std::ranges::find_if(model_.gpus, [&](const Gpu& known) {
      return known.*member == gpu.*member && !taken_.contains(known.id);
    });
    return (gpu.*member).empty() || found == model_.gpus.end() ? nullptr : &*found;
  }

  Gpu& match(const Gpu& gpu) {
    Gpu* known = with_same(&Gpu::uuid, gpu);
    if (known == nullptr) known = with_same(&Gpu::bus_id, gpu);
    if (known == nullptr) known = find_by(model_.gpus, &Gpu::id, gpu.id);
    if (known == nullptr) {
      known = &model_.gpus.emplace_back();
      known->id = gpu.id;
    }
    for (const auto member : {&Gpu::uuid, static_cast<std::string Gpu::*>(&Gpu::bus_id)}) {
      if (differ(known->*member, gpu.*member)) {
        contradict(about_gpu(known->id, [&](const Gpu& other) { return !(other.*member).empty(); }),
                   fmt::format("{} is {}", gpu.id, gpu.*member), known->*member);
      }
    }
    if (!taken_.insert(known->id).second)
      contradict(about_gpu(known->id, [](const Gpu&) { return true; }),
                 fmt::format("{} is a GPU of its own", gpu.id), known->id);
    return *known;
  }

  void add_gpu(Gpu gpu) {
    Gpu& known = match(gpu);
    ids_[gpu.id] = known.id;
    gpu.parent = parents_[gpu.parent];
    fill(known, gpu);
    fill(known.uuid, gpu.uuid);
    fill(known.cuda_index, gpu.cuda_index);
    fill(known.memory_bytes, gpu.memory_bytes);
    fill(known.compute_capability, gpu.compute_capability);
    fill(known.unified_addressing, gpu.unified_addressing);
    fill(known.mig, gpu.mig);
    fill(known.cpus, gpu.cpus);
    fill(known.nvlink_domain, gpu.nvlink_domain);
    fill(known.c2c_gb_per_s, gpu.c2c_gb_per_s);
    add_nvlinks(known, gpu);
  }

  void add_nvlinks(Gpu& known, const Gpu& gpu) const {
    const auto has_state = [](const NvLink& link) { return link.active.has_value(); };
    const auto has_states = [&](const Gpu& any) {
      return any.nvlinks_down || std::ranges::any_of(any.nvlinks, has_state);
    };
    if (reading_.kind >= Reading::Kind::hwloc && has_states(known)) {
      // These formats count links without numbering them, so only a far end that all share carries over.
      const auto differs = [&](const NvLink& link) { return link.far_end != gpu.nvlinks.front().far_end; };
      if (gpu.nvlinks.empty() || std::ranges::any_of(gpu.nvlinks, differs)) return;
      for (NvLink& link : known.nvlinks) {
        if (link.active == true && link.far_end == NvLink::End::unknown)
          link.far_end = gpu.nvlinks.front().far_end;
      }
      return;
    }
    known.nvlinks_down = known.nvlinks_down || gpu.nvlinks_down;
    for (const NvLink& link : gpu.nvlinks) {
      NvLink& own = nvlink_of(known, link.index);
      if (own.active && link.active && own.active != link.active) {
        contradict(about_gpu(known.id, has_states),
                   fmt::format("link {} of {} is {}", link.index, known.id, *link.active ? "up" : "down"),
                   *own.active ? "up" : "down");
      }
      fill(own, link);
    }
    if (known.nvlinks_down && find_by(known.nvlinks, &NvLink::active, true) != nullptr) {
      contradict(about_gpu(known.id, has_states),
                 fmt::format("the NVLinks of {} are {}", known.id, gpu.nvlinks_down ? "down" : "up"),
                 gpu.nvlinks_down ? "up" : "down");
    }
  }

  /// Only nvidia-smi's numbers mean the same in two dumps, and several NICs may share a bus id.
  Nic* match(const Nic& nic) {
    for (Nic& known : model_.nics) {
      if (taken_.contains(known.id)) continue;
      const auto is_called = [&](const std::string& name) {
        return !name.empty() && (known.name == name || known.interface == name);
      };
      if (is_called(nic.name) || is_called(nic.interface)) return &known;
    }
    for (Nic& known : model_.nics) {
      if (taken_.contains(known.id) || differ(known.name, nic.name)) continue;
      if (nic.bus_id.empty() ? reading_.kind <= Reading::Kind::saved && known.id == nic.id
                             : known.bus_id == nic.bus_id) {
        return &known;
      }
    }
    return nullptr;
  }

  void add_nic(Nic nic) {
    Nic* known = match(nic);
    if (known == nullptr) {
      const auto cannot_tell = [&](const Nic& other) {
        return !taken_.contains(other.id) && (nic.name.empty() || other.name.empty()) &&
               (nic.bus_id.empty() || other.bus_id.empty());
      };
      if (std::ranges::any_of(model_.nics, cannot_tell)) {
        model_.note("the dumps share neither names nor bus ids of some NICs, which may thus be listed twice");
      }
      std::string id = nic.id;
      for (int number = 0; find_by(model_.nics, &Nic::id, id) != nullptr; ++number)
        id = fmt::format("NIC{}", number);
      known = &model_.nics.emplace_back();
      known->id = id;
    }
    taken_.insert(ids_[nic.id] = known->id);
    nic.parent = parents_[nic.parent];
    fill(*known, nic);
    fill(known->interface, nic.interface);
    fill(known->rdma, nic.rdma);
    fill(known->gpudirect, nic.gpudirect);
    fill(known->gb_per_s, nic.gb_per_s);
  }

  void add_unidentified(PciDevice device) {
    device.parent = parents_[device.parent];
    const PciDevice* known = model_.find(device.id);
    ids_[device.id] = (known != nullptr ? *known : model_.unidentified.emplace_back(device)).id;
  }

  void add_numa_node(const NumaNode& node) {
    NumaNode* known = find_by(model_.numa_nodes, &NumaNode::index, node.index);
    if (known == nullptr) return model_.numa_nodes.push_back(node);
    fill(known->package, node.package);
    fill(known->cpus, node.cpus);
    fill(known->memory_bytes, node.memory_bytes);
  }

  void add_pair(const std::string& src, const std::string& dst, const PairFacts& more) {
    PairFacts& known = model_.pairs[{src, dst}];
    const auto is = [&](std::string_view what) { return fmt::format("{} to {} is {}", src, dst, what); };
    const auto source_of = [&](auto member) {
      return [&, member](const Model& model) { return model.facts(src, dst).*member == known.*member; };
    };
    if (known.nvlinks && more.nvlinks && known.nvlinks != more.nvlinks)
      contradict(source_of(&PairFacts::nvlinks), is(spelled(more)), spelled(known));
    if (is_printed() && known.pcie != more.pcie && std::max(known.pcie, more.pcie) != LinkClass::unknown) {
      contradict(source_of(&PairFacts::pcie), is(to_string(more.pcie)), to_string(known.pcie));
    }
    fill(known.nvlinks, more.nvlinks);
    if (known.pcie == LinkClass::unknown) known.pcie = more.pcie;
    if (known.nvlinks != 0 && (!is_nvlink(known.nvlink) || more.nvlink == LinkClass::nvswitch))
      known.nvlink = more.nvlink;

    fill(known.read_fault, more.read_fault);
    fill(known.write_fault, more.write_fault);
    known.access = worse_access(model_, known.access, more.access);
    for (const auto status : {&PairFacts::read, &PairFacts::write, &PairFacts::atomics,
                              &PairFacts::over_nvlink, &PairFacts::over_pcie}) {
      if (known.*status == PeerStatus::unknown) known.*status = more.*status;
      if (more.*status != PeerStatus::unknown && more.*status != known.*status) {
        contradict(source_of(status), is(to_string(more.*status)), to_string(known.*status));
      }
    }
  }

  Model& model_;
  const Reading& reading_;
  std::span<const Reading> earlier_;
  std::map<std::string, std::string> ids_;      ///< From the reading's ids of devices to the model's.
  std::map<std::string, std::string> parents_;  ///< Likewise for switches.
  std::set<std::string> taken_;                 ///< The model's devices that this reading has matched.
};

}  // namespace

Model combine(std::vector<Reading> readings) {
  // Unidentified devices come last, when another dump may have identified them.
  std::ranges::stable_sort(readings, {},
                           [](const Reading& r) { return std::pair(!r.model.unidentified.empty(), r.kind); });
  Model model;
  for (std::size_t i = 0; i < readings.size(); ++i) {
    count_nvlinks(readings[i].model);
    Addition(model, readings[i], std::span(readings).first(i)).add();
  }
  check_agreement(readings, model);
  complete(model);
  return model;
}

}  // namespace peerlane::topology
