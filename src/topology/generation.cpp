#include "topology/generation.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

constexpr std::array p100_runs{NvLinkRun{1, 20, 18.4, 10}};
constexpr std::array a100_runs{NvLinkRun{4, 25, 93, 18.5}, NvLinkRun{12, 25, 274, 18.5}};
constexpr std::array h100_runs{NvLinkRun{8, 25, 174, 0}, NvLinkRun{18, 25, 376, 0}};
constexpr std::array gb200_runs{NvLinkRun{18, 50, 747, 0}};

constexpr Generation pascal{"Pascal", 3, 20, 4, p100_runs};
constexpr Generation volta{"Volta or Turing", 3, 25, 6, a100_runs};
constexpr Generation ampere{"Ampere", 4, 25, 12, a100_runs};
constexpr Generation small_ampere{"Ampere or Ada", 4, 14.0625, 4, a100_runs};
constexpr Generation hopper{"Hopper", 5, 25, 18, h100_runs};
constexpr Generation blackwell{"Blackwell", 5, 50, 18, gb200_runs};

constexpr auto by_model = std::to_array<std::pair<std::string_view, const Generation*>>({
    {"p100", &pascal},        {"gp100", &pascal},       {"v100", &volta},       {"gv100", &volta},
    {"t4", &volta},           {"2080", &volta},         {"a100", &ampere},      {"a800", &ampere},
    {"a30", &ampere},         {"3090", &small_ampere},  {"a40", &small_ampere}, {"a4500", &small_ampere},
    {"a5000", &small_ampere}, {"a6000", &small_ampere}, {"h100", &hopper},      {"h800", &hopper},
    {"h200", &hopper},        {"h20", &hopper},         {"gh200", &hopper},     {"b200", &blackwell},
    {"gb200", &blackwell},    {"b300", &blackwell},     {"gb300", &blackwell},
});

constexpr std::array models_without_nvlinks{"k80", "m60", "p4",  "p40",  "t4",   "a10", "a10g",
                                            "l4",  "l20", "l40", "l40s", "4090", "5090"};

std::vector<std::string> words_of_name(const Gpu& gpu) {
  std::string name = lower(gpu.name);
  std::ranges::replace_if(
      name, [](char c) { return c == '-' || c == '[' || c == ']'; }, ' ');
  const auto words = split(name, ' ');
  return {words.begin(), words.end()};
}

const Generation* of_capability(ComputeCapability capability) {
  if (capability.major <= 6) return &pascal;
  if (capability.major == 7) return &volta;
  if (capability.major == 8) return capability.minor == 0 ? &ampere : &small_ampere;
  return capability.major == 9 ? &hopper : &blackwell;
}

}  // namespace

const Generation* generation_of(const Gpu& gpu) {
  if (gpu.compute_capability) return of_capability(*gpu.compute_capability);
  const std::vector<std::string> words = words_of_name(gpu);
  for (const auto& [model, generation] : by_model) {
    if (std::ranges::count(words, model) != 0) return generation;
  }
  return nullptr;
}

std::optional<int> most_nvlinks(const Gpu& gpu) {
  const std::vector<std::string> words = words_of_name(gpu);
  if (std::ranges::find_first_of(words, models_without_nvlinks) != words.end()) return 0;
  if (gpu.compute_capability == ComputeCapability{8, 9}) return 0;  // Ada.
  if (gpu.compute_capability && gpu.compute_capability->major > 10) return std::nullopt;
  const Generation* generation = generation_of(gpu);
  return generation != nullptr ? std::optional(generation->most_nvlinks) : std::nullopt;
}

const Generation* guess_generation(const Model& model, const Gpu& gpu) {
  int most = 0;
  int total = 0;
  for (const Gpu& peer : model.gpus) {
    const int links = model.facts(gpu.id, peer.id).nvlinks.value_or(0);
    most = std::max(most, links);
    total += links;
  }
  if (most == 0) return nullptr;
  if (most <= 2) return total <= 4 ? &pascal : &volta;  // A P100 has four links.
  if (most == 6) return total == 18 ? &hopper : &volta;
  return most == 8 || most > 12 ? &hopper : &ampere;
}

}  // namespace peerlane::topology
