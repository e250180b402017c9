#include "environment.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <sstream>
#include <stdexcept>

#include "peerlane/network.hpp"

namespace peerlane::nccl {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// "mlx5_0:2" is a device and a port.
std::pair<std::string, std::string> split_off_port(const std::string& name) {
  const std::size_t colon = name.find(':');
  if (colon == std::string::npos) return {name, ""};
  return {name.substr(0, colon), name.substr(colon + 1)};
}

/// NCCL's lists hold the beginnings of names. A leading "^" excludes those, and "=" makes them whole names.
bool selects(std::string_view list, const std::string& name) {
  const bool excludes = list.starts_with('^');
  if (excludes) list.remove_prefix(1);
  const bool is_exact = list.starts_with('=');
  if (is_exact) list.remove_prefix(1);
  const auto [device, port] = split_off_port(name);
  std::istringstream entries{std::string(list)};
  for (std::string entry; std::getline(entries, entry, ',');) {
    const auto [wanted, wanted_port] = split_off_port(entry);
    const bool is_named = !wanted.empty() && (is_exact ? device == wanted : device.starts_with(wanted));
    if (is_named && (wanted_port.empty() || wanted_port == port)) return !excludes;
  }
  return excludes;
}

std::vector<std::string> selected(Lane lane, std::string_view list) {
  std::vector<std::string> names;
  for (NetworkPort& port : network_ports({.lanes = {{lane}}, .encrypt = false})) {
    // Without its number, the name would stand for all the device's ports.
    if (lane == Lane::rdma && port.name.find(':') == std::string::npos) port.name += ":1";
    if (selects(list, port.name)) names.push_back(port.name);
  }
  return names;
}

std::optional<std::string> where_to_listen() {
  if (!variable("PEERLANE_LISTEN").empty()) return std::nullopt;
  const std::string list = variable("NCCL_SOCKET_IFNAME");
  if (list.empty()) return "auto";
  std::vector<std::string> names = selected(Lane::tcp, list);
  if (names.empty()) {
    throw std::invalid_argument(
        fmt::format("NCCL_SOCKET_IFNAME='{}' leaves none of the interfaces that are up, which are {}", list,
                    fmt::join(selected(Lane::tcp, "^"), ", ")));
  }
  // As a rail, it would lead a peer on another machine to itself.
  if (names.size() > 1) std::erase(names, "lo");
  return fmt::format("{}", fmt::join(names, ","));
}

std::optional<std::vector<std::string>> allowed_nics() {
  if (!variable("PEERLANE_NICS").empty()) return std::nullopt;
  if (std::atoi(variable("NCCL_IB_DISABLE").c_str()) != 0) return std::vector<std::string>();
  const std::string list = variable("NCCL_IB_HCA");
  return list.empty() ? std::nullopt : std::optional(selected(Lane::rdma, list));
}

}  // namespace

Options options_from_environment() { return {.listen = where_to_listen(), .nics = allowed_nics()}; }

}  // namespace peerlane::nccl
