#include "probe/machine.hpp"

#include <fmt/core.h>

#include <atomic>
#include <mutex>

#include "os/log.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"
#include "topology/discover.hpp"
#include "topology/spelling.hpp"

namespace peerlane::probe {
namespace {

struct Known {
  std::mutex mutex;
  std::optional<Topology> topology;
};

std::atomic<std::uint64_t> news_so_far;

}  // namespace

Topology machine() {
  auto& known = os::per_process<Known>();
  const std::lock_guard lock(known.mutex);
  if (known.topology) return *known.topology;
  try {
    return known.topology.emplace(
        topology::Access::wrap(topology::discover(topology::Survey::without_error_counts)));
  } catch (const std::exception& error) {
    os::log(LogLevel::warning, "copies between GPUs are routed without the topology: {}", error.what());
    return known.topology.emplace();
  }
}

void forget_machine() {
  auto& known = os::per_process<Known>();
  const std::lock_guard lock(known.mutex);
  known.topology.reset();
  note_news();
}

std::string nvlink_domain_of(const cuda::Uuid& gpu) {
  struct Domains {
    std::mutex mutex;
    std::optional<std::map<std::string, NvLinkDomain>> by_uuid;
  };
  auto& domains = os::per_process<Domains>();
  const std::lock_guard lock(domains.mutex);
  try {
    if (!domains.by_uuid) domains.by_uuid = topology::ask_nvlink_domains();
  } catch (const Error&) {
    domains.by_uuid.emplace();
  }
  const auto found = domains.by_uuid->find("GPU-" + topology::spell_uuid(gpu));
  return found == domains.by_uuid->end() ? ""
                                         : fmt::format("{}.{}", found->second.cluster, found->second.clique);
}

void keep(const Measurement& measurement) {
  auto& known = os::per_process<Known>();
  const std::lock_guard lock(known.mutex);
  topology::keep_for_process(measurement);
  if (known.topology && known.topology->find_gpu(measurement.src) != nullptr &&
      known.topology->find_gpu(measurement.dst) != nullptr) {
    known.topology->record(measurement);
  }
  note_news();
}

std::uint64_t news() { return news_so_far; }

void note_news() { ++news_so_far; }

}  // namespace peerlane::probe
