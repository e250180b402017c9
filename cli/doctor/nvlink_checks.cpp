#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "doctor/checks.hpp"

namespace peerlane::cli {
namespace {

constexpr const char* revive =
    "see that nvidia-fabricmanager runs where there are NVSwitches, look for Xid 74 in dmesg, and reset the "
    "GPU or reboot; if that does not help, reseat its bridge or board";

std::vector<int> links_that_are(bool active, const Gpu& gpu) {
  std::vector<int> indices;
  for (const NvLink& link : gpu.nvlinks) {
    if (link.active == active) indices.push_back(link.index);
  }
  return indices;
}

/// Some models ship with links that are never used, so a link counts as dead only by comparison.
std::size_t most_active_of_model(const Gpu& gpu, std::span<const Gpu> all) {
  std::size_t most = 0;
  for (const Gpu& other : all) {
    if (other.name == gpu.name) most = std::max(most, links_that_are(true, other).size());
  }
  return most;
}

bool any_reaches_a_switch(std::span<const Gpu> all) {
  return std::ranges::any_of(all, [](const Gpu& gpu) {
    return std::ranges::count(gpu.nvlinks, NvLink::End::nvswitch, &NvLink::far_end) > 0;
  });
}

/// True for the models that come as PCIe cards, whose NVLinks lead nowhere until a bridge is fitted.
bool takes_a_bridge(const Gpu& gpu) {
  constexpr std::array marks{"PCIe", "PCIE", "NVL", "RTX", "Quadro", "A30", "A40"};
  return std::ranges::any_of(marks,
                             [&](const char* mark) { return gpu.name.find(mark) != std::string::npos; });
}

Finding check_states(const Gpu& gpu, std::span<const Gpu> all) {
  const auto finding = [&](Status status, std::string summary, const char* cure = "") {
    return Finding{"nvlink", gpu.id, status, std::move(summary), cure};
  };
  const std::size_t active = links_that_are(true, gpu).size();
  const std::vector<int> down = links_that_are(false, gpu);
  const std::size_t usual = most_active_of_model(gpu, all);

  if (active == 0 && down.empty() && !gpu.nvlinks_down) {
    if (!gpu.nvlinks.empty()) return finding(Status::unknown, "the state of its NVLinks cannot be read");
    return finding(Status::skipped, "no NVLink is reported");
  }
  if (active == 0) {
    if (gpu.mig.value_or(false)) return finding(Status::skipped, "MIG turns its NVLinks off");
    if (all.size() == 1) return finding(Status::skipped, "its NVLinks are down, with no other GPU to reach");
    if (takes_a_bridge(gpu))
      return finding(Status::skipped, "its NVLinks are down, as they are with no bridge fitted");
    if (any_reaches_a_switch(all)) return finding(Status::failed, "all its NVLinks are down", revive);
    return finding(
        Status::warning, "all its NVLinks are down",
        "a PCIe card needs a bridge to use them; otherwise see that nvidia-fabricmanager runs, and "
        "reset the GPU or reboot");
  }
  if (active < usual) {
    const std::string which = down.empty() ? "" : fmt::format("; down: {}", fmt::join(down, ", "));
    return finding(Status::failed,
                   fmt::format("{} NVLinks are up, where another such GPU has {}{}", active, usual, which),
                   revive);
  }
  if (down.empty()) return finding(Status::ok, fmt::format("all {} NVLinks are up", active));
  return finding(Status::warning, fmt::format("{} NVLinks are up; down: {}", active, fmt::join(down, ", ")),
                 "nothing, if this model or board leaves those unused; otherwise reset the GPU or reboot");
}

std::optional<Finding> check_errors(const Gpu& gpu) {
  std::vector<std::string> counts;
  bool any_read = false;
  for (const NvLink& link : gpu.nvlinks) {
    for (const auto& [kind, count] : link.errors) {
      any_read = true;
      if (count > 0) counts.push_back(fmt::format("{} {} on link {}", count, kind, link.index));
    }
  }
  if (!counts.empty()) {
    return Finding{
        "nvlink_errors", gpu.id, Status::warning, fmt::format("{}", fmt::join(counts, ", ")),
        "run the doctor again after some traffic; if the counts grow, reseat the bridge or board, or "
        "have it replaced"};
  }
  if (any_read) return Finding{"nvlink_errors", gpu.id, Status::ok, "none counted"};
  if (links_that_are(true, gpu).empty()) return std::nullopt;
  return Finding{"nvlink_errors", gpu.id, Status::unknown, "its error counters cannot be read"};
}

}  // namespace

Findings check_nvlinks(std::span<const Gpu> gpus) {
  if (gpus.empty()) return {{"nvlink", "", Status::skipped, "there is no GPU"}};
  Findings findings;
  for (const Gpu& gpu : gpus) findings.push_back(check_states(gpu, gpus));
  for (const Gpu& gpu : gpus) {
    if (std::optional<Finding> finding = check_errors(gpu)) findings.push_back(std::move(*finding));
  }
  return findings;
}

}  // namespace peerlane::cli
