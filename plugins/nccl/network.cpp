#include "network.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "environment.hpp"
#include "peerlane/error.hpp"
#include "report.hpp"

namespace peerlane::nccl {
namespace {

struct Shared {
  std::mutex mutex;
  std::weak_ptr<Network> network;
  std::vector<NetDevice> devices;
};

/// Never destroyed, since NCCL's threads may still run while the process exits.
Shared& shared() {
  static auto* const instance = new Shared;
  return *instance;
}

/// The RDMA ports, or else the interfaces.
std::vector<NetDevice> find_devices(const Context& context) {
  const std::vector<NetworkPort> ports = network_ports(context);
  if (ports.empty()) {
    throw Unsupported(
        "there is neither an RDMA port nor an interface to use; see that PEERLANE_LANES allows tcp, or that "
        "`peerlane topo` shows a usable RDMA port");
  }
  std::vector<NetDevice> devices;
  for (const NetworkPort& port : ports) {
    if (port.lane != ports.front().lane) break;
    const std::optional<std::string> obstacle = gpudirect_obstacle(context, port);
    inform(fmt::format("device {} is {}, on {}, {}{}", devices.size(), port.name, to_string(port.lane),
                       obstacle ? "without GPUDirect: " : "with GPUDirect", obstacle.value_or("")));
    devices.push_back({port, !obstacle});
  }
  return devices;
}

/// A fourth gains nothing, and on a few cores any would take the links' time.
int porters_for(int links) { return std::min((links - 1) / 2, 3); }

}  // namespace

std::shared_ptr<Network> Network::join() {
  std::unique_lock lock(shared().mutex);
  std::shared_ptr<Network> network = shared().network.lock();
  if (!network) shared().network = network = std::make_shared<Network>();
  if (shared().devices.empty()) shared().devices = find_devices(network->context());
  lock.unlock();
  network->try_gpudirect();
  return network;
}

const std::vector<NetDevice>& Network::devices() {
  const std::lock_guard lock(shared().mutex);
  if (shared().devices.empty()) throw std::logic_error("the plugin has not been initialised");
  return shared().devices;
}

const NetDevice& Network::device(int number) {
  const std::vector<NetDevice>& all = devices();
  if (number < 0 || number >= std::ssize(all))
    throw std::out_of_range(fmt::format("there is no device {}; the last is {}", number, all.size() - 1));
  return all[number];
}

Network::Network()
    : context_(options_from_environment()), porters_(porters_for(*context_.options().threads)) {}

bool Network::try_gpudirect() {
  const auto passes = [&](const NetDevice& device) {
    return device.reaches_gpu && !gpudirect_obstacle(context_, device);
  };
  return std::ranges::count_if(devices(), passes) > 0;
}

void Network::require_gpudirect() {
  if (!try_gpudirect()) {
    throw std::invalid_argument(
        "GPU memory was registered, and no device has GPUDirect for this GPU; set NCCL_NET_GDR_LEVEL=LOC");
  }
}

Region Network::hold(const Buffer& buffer) {
  const std::lock_guard lock(mutex_);
  auto held = held_.find(buffer);
  if (held == held_.end()) {
    // Of GPU memory, the driver is asked where it is.
    const Tensor tensor{.data = buffer.data,
                        .shape = {static_cast<std::int64_t>(buffer.bytes)},
                        .device = buffer.is_on_gpu ? std::nullopt : std::optional(Device::cpu())};
    held = held_.emplace(buffer, Held{context_.register_memory(tensor)}).first;
  }
  ++held->second.holders;
  return held->second.region;
}

void Network::release(const Buffer& buffer) {
  // NCCL frees it next, even if it has given up on requests that are being copied.
  porters_.catch_up();
  std::unique_lock lock(mutex_);
  if (--held_.at(buffer).holders > 0) return;
  const auto last = held_.extract(buffer);
  lock.unlock();
  last.mapped().region.close(patience());
}

}  // namespace peerlane::nccl
