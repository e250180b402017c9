#include "topo/words.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "os/log.hpp"
#include "units.hpp"

namespace peerlane::cli {

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : noun.ends_with("ch") ? "es" : "s");
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (!part.empty()) text.append(text.empty() ? "" : separator).append(part);
  }
  return text;
}

std::string describe_gpus(const std::vector<Gpu>& gpus) {
  std::map<std::string, std::size_t> counts;
  for (const Gpu& gpu : gpus) ++counts[os::printable(gpu.name)];
  if (counts.empty()) return "No GPU";
  if (counts.contains("") || counts.size() > 2) return counted(gpus.size(), "GPU");
  std::vector<std::string> models;
  models.reserve(counts.size());
  for (const auto& [name, count] : counts) models.push_back(fmt::format("{} × {}", count, name));
  return joined(models, " and ");
}

std::string describe(const PcieLink& link) {
  const std::optional<int> generation = link.max_generation ? link.max_generation : link.generation;
  const std::optional<int> width = link.width ? link.width : link.max_width;
  return joined({generation ? fmt::format("Gen{}", *generation) : "", width ? fmt::format("x{}", *width) : "",
                 width < link.max_width ? fmt::format("of x{}", *link.max_width) : ""},
                " ");
}

std::string describe(const std::optional<Bandwidth>& bandwidth) {
  if (!bandwidth) return "";
  const bool is_measured = bandwidth->source == Bandwidth::Source::measured;
  return fmt::format("{}{}", is_measured ? "" : "~", format_number(bandwidth->gb_per_s));
}

std::string describe_memory(std::optional<std::uint64_t> bytes) {
  if (!bytes) return "";
  return *bytes < gib ? format_bytes(*bytes) : fmt::format("{} GiB", (*bytes + gib / 2) / gib);
}

std::string describe_nvlinks(const Gpu& gpu) {
  const auto that_are = [&](bool active, const char* word) {
    const auto count = std::ranges::count(gpu.nvlinks, std::optional(active), &NvLink::active);
    return count == 0 ? "" : fmt::format("{} {}", count, word);
  };
  return gpu.nvlinks_down ? "all down" : joined({that_are(true, "up"), that_are(false, "down")}, ", ");
}

bool is_refused(const Link& link) {
  return link.peer_access != PeerStatus::ok && link.peer_access != PeerStatus::unknown;
}

}  // namespace peerlane::cli
