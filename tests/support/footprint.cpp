#include "support/footprint.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <fstream>

#include "sim/hooks.hpp"
#include "support/expect.hpp"

namespace peerlane::test {
namespace {

std::int64_t lines_with(const std::filesystem::path& path, std::string_view part) {
  std::ifstream file(path);
  std::int64_t count = 0;
  for (std::string line; std::getline(file, line);) count += line.find(part) != std::string::npos ? 1 : 0;
  return count;
}

std::int64_t threads_named(std::string_view name) {
  std::int64_t count = 0;
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task"))
    count += lines_with(thread.path() / "comm", name);
  return count;
}

}  // namespace

std::int64_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

Footprint::Footprint(Threads threads) : threads_(threads) {
  counts_["descriptors"] = open_descriptors();
  counts_["host mappings"] = lines_with("/proc/self/maps", "memfd:peerlane-");
  if (sim::present()) {
    const sim::Counters gpu = sim::counters();
    counts_["GPU mappings"] = gpu.ipc_mappings + gpu.cumem_mappings;
    counts_["GPU allocations"] = gpu.device_allocations + gpu.cumem_handles;
  }
  if (threads == Threads::ignored) return;
  for (const std::string_view job : {"ctl", "io", "copy", "watch"})
    counts_[fmt::format("{} threads", job)] = threads_named(fmt::format("peerlane-{}", job));
}

testing::AssertionResult Footprint::is_regained(const std::function<void()>& meanwhile) const {
  std::string grown;
  const bool regained = eventually([&] {
    meanwhile();
    grown = growth();
    return grown.empty();
  });
  return testing::AssertionResult(regained) << "the process holds" << grown;
}

std::string Footprint::growth() const {
  const Footprint now(threads_);
  std::string text;
  for (const auto& [what, count] : counts_) {
    if (const std::int64_t more = now.counts_.at(what) - count; more > 0)
      text += fmt::format(" {} more {};", more, what);
  }
  return text;
}

}  // namespace peerlane::test
