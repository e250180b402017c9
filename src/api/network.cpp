#include "peerlane/network.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "api/handles.hpp"
#include "api/options.hpp"
#include "cuda/caller_stream.hpp"
#include "cuda/gpu.hpp"
#include "os/interfaces.hpp"
#include "probe/gpudirect.hpp"
#include "wire/packed_address.hpp"

namespace peerlane {
namespace {

std::string folder_of(const os::Place& place) {
  if (place.pci_path.empty()) return {};
  std::error_code ignored;
  return std::filesystem::canonical("/sys/bus/pci/devices" / std::filesystem::path(place.pci_path).filename(),
                                    ignored);
}

std::vector<NetworkPort> ports_among(const std::vector<os::Interface>& interfaces, const Options& resolved) {
  const auto allows = [&](Lane lane) { return std::ranges::count(*resolved.lanes, lane) > 0; };
  std::vector<NetworkPort> ports;
  if (allows(Lane::rdma)) {
    for (const verbs::Port& port : verbs::survey(verbs::wishes_of(resolved)).usable)
      ports.push_back({Lane::rdma, port.name, folder_of(port.device->place), port.mbit_per_s});
  }
  if (allows(Lane::tcp)) {
    for (const os::Interface& interface : interfaces)
      ports.push_back({Lane::tcp, interface.name, folder_of(interface.place), interface.mbit_per_s});
  }
  return ports;
}

}  // namespace

std::vector<NetworkPort> network_ports(const Options& options) {
  return ports_among(os::interfaces(), detail::resolve(options));
}

std::vector<NetworkPort> network_ports(const Context& context) {
  const std::vector<os::Endpoint> endpoints = wire::parse_address(context.address()).endpoints;
  std::vector<os::Interface> interfaces = os::interfaces();
  std::erase_if(interfaces, [&](const os::Interface& interface) {
    return std::ranges::none_of(endpoints, [&](const os::Endpoint& endpoint) {
      const auto ip = os::IpAddress::parse(endpoint.host);
      return ip && interface.has(*ip);
    });
  });
  const auto reaches_less = [&](const os::Interface& each) { return each.reach != interfaces[0].reach; };
  interfaces.erase(std::ranges::find_if(interfaces, reaches_less), interfaces.end());
  return ports_among(interfaces, context.options());
}

std::optional<std::string> gpudirect_obstacle(const Context& context, const NetworkPort& port,
                                              std::optional<int> gpu) {
  if (port.lane != Lane::rdma) return fmt::format("{} is no RDMA port", port.name);
  if (!gpu && !cuda::any_gpu_in_use()) return "this process has not used a GPU";
  if (!gpu) gpu = cuda::CallerStream::of(nullptr, std::nullopt).gpu;
  cuda::require_gpu(*gpu);
  const route::Obstacle obstacle =
      probe::against_gpudirect(*gpu, verbs::find_port(port.name, verbs::wishes_of(context.options())));
  return obstacle.cause.empty() ? std::nullopt : std::optional(obstacle.cause);
}

std::optional<std::string> connection_loss(const Peer& peer) {
  const peers::Peer& connection = *detail::Access::of(peer).peer;
  return connection.is_lost() ? std::optional(connection.loss().message) : std::nullopt;
}

void pack_address(std::string_view address, std::span<std::byte> into) {
  std::string packed = wire::pack(wire::parse_address(address), into.size());
  packed.resize(into.size());
  std::memcpy(into.data(), packed.data(), into.size());
}

std::string unpack_address(std::span<const std::byte> packed) {
  return wire::to_text(wire::unpack({reinterpret_cast<const char*>(packed.data()), packed.size()}));
}

}  // namespace peerlane
