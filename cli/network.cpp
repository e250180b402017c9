#include "network.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <stdexcept>

#include "api/options.hpp"
#include "os/interfaces.hpp"
#include "verbs/device.hpp"

namespace peerlane::cli {
namespace {

RdmaPort describe(const verbs::Port& port) {
  constexpr std::array gid_types{"InfiniBand", "RoCE v1", "RoCE v2"};
  RdmaPort described{.name = port.name, .mbit_per_s = port.mbit_per_s, .obstacle = port.obstacle};
  if (port.mtu == 0) return described;
  described.link_layer = port.is_infiniband ? "InfiniBand" : "Ethernet";
  described.mtu = 128U << port.mtu;
  for (const verbs::Gid& gid : port.gids) {
    described.gids.push_back(
        {gid.index, gid_types.at(static_cast<std::size_t>(gid.type)), to_string(gid.address)});
  }
  return described;
}

void add_ports(Network& network, const Options& options) {
  const verbs::Survey survey = verbs::survey({options.nics, options.gid_index});
  network.against_rdma = survey.obstacle;
  for (const verbs::Port& port : survey.usable) network.ports.push_back(describe(port));
  for (const verbs::Port& port : survey.unusable) network.ports.push_back(describe(port));
  std::ranges::sort(network.ports, {}, &RdmaPort::name);
}

void add_interfaces(Network& network) {
  constexpr std::array kinds{"network", "bridge", "loopback"};
  for (const os::Interface& interface : os::interfaces()) {
    NetworkInterface described{
        .name = interface.name,
        .kind = kinds.at(static_cast<std::size_t>(interface.reach)),
        .mbit_per_s = interface.mbit_per_s,
        .is_offered = interface.reach != os::Interface::Reach::loopback || network.interfaces.empty()};
    for (const auto& address : interface.addresses) described.addresses.push_back(to_string(address.ip));
    network.interfaces.push_back(std::move(described));
  }
}

}  // namespace

Network discover_network() {
  Network network;
  add_interfaces(network);
  try {
    const Options options = detail::resolve({});
    network.encrypts = options.encrypt.value_or(false);
    add_ports(network, options);
  } catch (const std::invalid_argument& error) {
    network.against_rdma = error.what();
  }
  return network;
}

std::string format_link_rate(std::uint32_t mbit_per_s) {
  return mbit_per_s == 0 ? "" : fmt::format("{:g} Gb/s", mbit_per_s / 1000.0);
}

std::string to_string(const PortGid& gid) {
  return fmt::format("{} ({}, {})", gid.index, gid.type, gid.address);
}

void encrypt_every_context() { setenv("PEERLANE_ENCRYPT", "1", /*replace=*/1); }

}  // namespace peerlane::cli
