// Finds dumps that share no fact on which they differ, and still cannot be of one machine.

#include <fmt/core.h>

#include <algorithm>

#include "os/log.hpp"
#include "topology/generation.hpp"
#include "topology/reading.hpp"

namespace peerlane::topology {
namespace {

/// No GPU with so few links sits behind an NVSwitch, where one link serves every peer.
constexpr int too_few_for_a_switch = 4;

void check_gpus_are_listed(const Reading& table, std::span<const Reading> readings, const Model& model) {
  for (const Gpu& gpu : model.gpus) {
    if (table.model.find_gpu(gpu.id) != nullptr) continue;
    const auto other =
        std::ranges::find_if(readings, [&](const Reading& r) { return r.model.find_gpu(gpu.id) != nullptr; });
    other->place.reject(
        fmt::format("there is a {} here, but none in the table of {}; give dumps of one machine", gpu.id,
                    table.place.spelled()));
  }
}

const Gpu* counterpart(const Model& model, const Gpu& gpu) {
  for (const std::string* name : {&gpu.uuid, &gpu.bus_id, &gpu.id}) {
    if (const Gpu* found = name->empty() ? nullptr : model.find_gpu(*name)) return found;
  }
  return nullptr;
}

/// What two readings say of one GPU.
class Comparison {
 public:
  Comparison(const Reading& here, const Gpu& gpu, const Reading& there, const Gpu& other)
      : here_(here), gpu_(gpu), there_(there), other_(other) {}

  void check() const {
    check_model();
    check_nvlinks();
    // Other tools may count CPUs and nodes in other ways.
    if (here_.lists_every_gpu && there_.lists_every_gpu) check_affinities();
  }

 private:
  [[noreturn]] void contradict(std::string_view here, std::string_view there) const {
    here_.place.reject(fmt::format("{} {} here, but {} in {}; give dumps of one machine", gpu_.id, here,
                                   there, there_.place.spelled()));
  }

  void check_model() const {
    const Generation* own = generation_of(gpu_);
    const Generation* other = generation_of(other_);
    if (own != nullptr && other != nullptr && own != other)
      contradict(fmt::format("is of the generation {}", own->name), other->name);
  }

  void check_nvlinks() const {
    int widest = 0;
    int total = 0;
    for (const Gpu& peer : there_.model.gpus) {
      const int links = there_.model.facts(other_.id, peer.id).nvlinks.value_or(0);
      widest = std::max(widest, links);
      total += links;
    }
    if (here_.lists_every_nvlink && widest > std::ssize(gpu_.nvlinks))
      contradict(fmt::format("has {} NVLinks", gpu_.nvlinks.size()), fmt::format("uses {}", widest));
    const std::optional<int> most = most_nvlinks(gpu_);
    // A dump that names the model too is taken at its word.
    if (!most || most == most_nvlinks(other_)) return;
    if (const int used = widest <= *most && *most <= too_few_for_a_switch ? total : widest; used > *most) {
      contradict(fmt::format("is a model with at most {} NVLinks{}", *most,
                             gpu_.name.empty() ? "" : fmt::format(" ({})", os::printable(gpu_.name))),
                 fmt::format("uses {}", used));
    }
  }

  void check_affinities() const {
    if (!gpu_.cpus.empty() && !other_.cpus.empty() && gpu_.cpus != other_.cpus)
      contradict(fmt::format("has the CPUs {}", gpu_.cpus), other_.cpus);
    if (gpu_.numa_node && other_.numa_node && gpu_.numa_node != other_.numa_node)
      contradict(fmt::format("is on NUMA node {}", *gpu_.numa_node), fmt::format("on {}", *other_.numa_node));
  }

  const Reading& here_;
  const Gpu& gpu_;
  const Reading& there_;
  const Gpu& other_;
};

}  // namespace

void check_agreement(std::span<const Reading> readings, const Model& model) {
  for (const Reading& reading : readings) {
    if (reading.lists_every_gpu) check_gpus_are_listed(reading, readings, model);
  }
  // What the driver has just said is this machine, whatever the names suggest.
  const auto is_live = [](const Reading& r) { return r.model.discovered && r.kind != Reading::Kind::saved; };
  if (std::ranges::any_of(readings, is_live)) return;
  for (const Reading& here : readings) {
    for (const Gpu& gpu : here.model.gpus) {
      const Gpu* whole = counterpart(model, gpu);
      for (const Reading& there : readings) {
        const Gpu* other = whole == nullptr || &there == &here ? nullptr : counterpart(there.model, *whole);
        if (other != nullptr) Comparison(here, gpu, there, *other).check();
      }
    }
  }
}

}  // namespace peerlane::topology
