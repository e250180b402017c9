#include "topology/limits.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

std::string first_excess(std::initializer_list<std::pair<Limit, std::size_t>> counts) {
  for (const auto& [limit, count] : counts) {
    if (count > limit.most) return limit.excess(count);
  }
  return {};
}

}  // namespace

std::string Limit::excess(std::size_t count) const {
  return count <= most ? std::string()
                       : fmt::format("there are more than {} {}, which is the limit", most, what);
}

std::string excess_in_counts(const Model& model) {
  return first_excess({{limits::gpus, model.gpus.size()},
                       {limits::devices, model.gpus.size() + model.nics.size() + model.unidentified.size()},
                       {limits::switches, model.switches.size()},
                       {limits::numa_nodes, model.numa_nodes.size()},
                       {limits::measurements, model.measurements.size()},
                       {limits::notes, model.notes.size()}});
}

std::string excess_in(const Model& model) {
  if (std::string cause = excess_in_counts(model); !cause.empty()) return cause;
  std::size_t id_bytes = 0;
  std::size_t name_bytes = 0;
  for (const PciDevice* device : model.devices()) {
    id_bytes = std::max({id_bytes, device->id.size(), device->bus_id.size()});
    name_bytes = std::max(name_bytes, device->name.size());
  }
  std::size_t nvlinks = 0;
  std::size_t counters = 0;
  for (const Gpu& gpu : model.gpus) {
    for (const NvLink& link : gpu.nvlinks) {
      nvlinks = std::max(nvlinks, static_cast<std::size_t>(link.index) + 1);
      counters = std::max(counters, link.errors.size());
    }
    nvlinks = std::max(nvlinks, gpu.nvlinks.size());
  }
  return first_excess({{limits::id_bytes, id_bytes},
                       {limits::name_bytes, name_bytes},
                       {{max_nvlinks, "NVLinks of one GPU"}, nvlinks},
                       {limits::counters, counters}});
}

}  // namespace peerlane::topology
