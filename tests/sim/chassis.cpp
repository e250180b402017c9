#include "chassis.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <sstream>

namespace peerlane::sim {
namespace {

std::optional<int> number_in(std::string_view text) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size() || number < 0) return std::nullopt;
  return number;
}

int number_from_environment(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return otherwise;
  const std::optional<int> number = number_in(text);
  if (!number || *number > UINT8_MAX) reject_setting(variable, text);
  return *number;
}

/// Half of them on each socket, and each pair behind a PCIe switch of its own.
std::vector<Slot> paired_slots(int count) {
  std::vector<Slot> slots;
  slots.reserve(count);
  for (int index = 0; index < count; ++index) {
    const int pair = 1 + index / 2;
    slots.push_back({index / (count / 2), pair, pair, pair});
  }
  return slots;
}

void join(Chassis& chassis, int a, int b, int links) {
  for (int link = 0; link < links; ++link) {
    chassis.slots[a].links.push_back({.far_end = b});
    chassis.slots[b].links.push_back({.far_end = a});
  }
}

Chassis switched(int gpus, int generation, unsigned mb_per_s) {
  constexpr int links = 18;
  constexpr int switches = 4;
  Chassis chassis{.nvlink_generation = generation, .nvlink_mb_per_s = mb_per_s, .slots = paired_slots(gpus)};
  for (Slot& slot : chassis.slots) {
    for (int link = 0; link < links; ++link) slot.links.push_back({true, link * switches / links});
  }
  return chassis;
}

/// Two fully joined squares, whose corners are joined to each other.
Chassis cube_mesh() {
  Chassis chassis{.compute_major = 7,
                  .pcie_generation = 3,
                  .nvlink_generation = 2,
                  .nvlink_mb_per_s = 25781,
                  .peer_access = Chassis::PeerAccess::over_nvlink,
                  .slots = paired_slots(8)};
  constexpr std::array<std::array<int, 3>, 6> square{
      {{0, 1, 1}, {0, 2, 1}, {0, 3, 2}, {1, 2, 2}, {1, 3, 1}, {2, 3, 2}}};
  for (const auto& [a, b, links] : square) {
    join(chassis, a, b, links);
    join(chassis, a + 4, b + 4, links);
  }
  for (int corner = 0; corner < 4; ++corner) join(chassis, corner, corner + 4, corner < 2 ? 2 : 1);
  return chassis;
}

Chassis bridged() {
  Chassis chassis{.compute_major = 8,
                  .compute_minor = 6,
                  .pcie_generation = 4,
                  .nvlink_generation = 3,
                  .nvlink_mb_per_s = 14062,
                  .slots = paired_slots(4)};
  join(chassis, 0, 1, 4);
  join(chassis, 2, 3, 4);
  return chassis;
}

/// GPU 0 is one class further from each next GPU: PIX, PXB, PHB, NODE, SYS.
Chassis pcie_tree() {
  return {.compute_major = 8,
          .compute_minor = 9,
          .pcie_generation = 4,
          .slots = {{0, 1, 1, 1}, {0, 1, 1, 1}, {0, 1, 1, 2}, {0, 1}, {0, 2}, {1, 3}}};
}

Chassis without_peer_access() {
  return {.compute_major = 8,
          .compute_minor = 9,
          .pcie_generation = 4,
          .peer_access = Chassis::PeerAccess::none,
          .slots = {{0, 1}, {0, 1}}};
}

Chassis of_nvlink_domain() {
  Chassis chassis = switched(4, 5, 53125);
  chassis.compute_major = 10;
  chassis.clique = number_from_environment("PEERLANE_SIM_CLIQUE", 1);
  return chassis;
}

Chassis named(std::string_view name) {
  if (name.empty() || name == "single") return {.slots = {{0, 1}}};
  if (name == "nvswitch") return switched(8, 4, 26562);
  if (name == "cube_mesh") return cube_mesh();
  if (name == "bridged") return bridged();
  if (name == "pcie") return pcie_tree();
  if (name == "no_peer_access") return without_peer_access();
  if (name == "nvlink_domain") return of_nvlink_domain();
  reject_setting("PEERLANE_SIM_MACHINE", name);
}

}  // namespace

Chassis Chassis::from_environment() {
  const char* name = std::getenv("PEERLANE_SIM_MACHINE");
  Chassis chassis = named(name != nullptr ? name : "");
  chassis.host = number_from_environment("PEERLANE_SIM_HOST", 0);
  return chassis;
}

bool Chassis::joined_by_nvlink(int a, int b) const {
  return std::ranges::any_of(slots[a].links,
                             [&](const NvLink& link) { return link.to_switch || link.far_end == b; });
}

bool Chassis::reaches(int index, const Home& memory) const {
  if (memory.host != host) return shares_domain_with(memory);
  if (memory.index == index) return true;
  return peer_access == PeerAccess::all ||
         (peer_access == PeerAccess::over_nvlink && joined_by_nvlink(index, memory.index));
}

std::array<std::uint8_t, 16> Chassis::uuid(int index) const {
  std::array<std::uint8_t, 16> bytes{0x51, 0, 0, 0, 's', 'i', 'm', 'u', 'l', 'a', 't', 'e', 'd'};
  bytes[1] = static_cast<std::uint8_t>(host);
  bytes[2] = static_cast<std::uint8_t>(index);
  return bytes;
}

std::string Chassis::uuid_text(int index) const {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text = "GPU";
  for (int at = 0; const std::uint8_t byte : uuid(index)) {
    if (at == 0 || at == 4 || at == 6 || at == 8 || at == 10) text += '-';
    text += {digits[byte >> 4], digits[byte & 15]};
    ++at;
  }
  return text;
}

std::vector<int> Chassis::visible(const char* devices) const {
  std::vector<int> all(slots.size());
  std::iota(all.begin(), all.end(), 0);
  if (devices == nullptr) return all;
  std::vector<int> indices;
  for (const std::string& entry : split(devices, ',')) {
    std::vector<int> matches = all;
    std::erase_if(matches, [&](int index) {
      return entry.starts_with("GPU-") ? !uuid_text(index).starts_with(entry) : number_in(entry) != index;
    });
    if (matches.size() != 1) break;
    indices.push_back(matches.front());
  }
  return indices;
}

PciAddress gpu_address(int index) { return {0x51, 0x1a + 0x10 * index}; }

PciAddress switch_address(int index) { return {0x52, 0x0a + index}; }

std::vector<std::string> split(std::string_view list, char separator) {
  std::vector<std::string> entries;
  std::istringstream stream{std::string(list)};
  for (std::string entry; std::getline(stream, entry, separator);) entries.push_back(entry);
  return entries;
}

void reject_setting(std::string_view variable, std::string_view value) {
  std::fprintf(stderr, "simulated driver: %s cannot be \"%s\"; see docs/testing.md\n",
               std::string(variable).c_str(), std::string(value).c_str());
  std::abort();
}

}  // namespace peerlane::sim
