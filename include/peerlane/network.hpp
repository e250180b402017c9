#pragma once

// For programs that put peerlane underneath a network interface of their own, as the NCCL plugin does.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "peerlane/context.hpp"

namespace peerlane {

/// A way out of this machine: an active port of an RDMA device, or an interface that is up.
struct NetworkPort {
  Lane lane = Lane::tcp;
  /// As `Options::listen` or `Options::nics` takes it, except that a device's first port has no ":1".
  std::string name;
  /// Its PCI device's folder in sysfs, with no link in it. Empty if it has none.
  std::string pci_path{};
  std::uint32_t mbit_per_s = 0;  ///< 0 if unknown.
};

/// Those of this machine that `options.lanes` and `options.nics` allow. RDMA ports come first.
PEERLANE_API std::vector<NetworkPort> network_ports(const Options& options = {});

/// Those that a context uses. Bridges and loopback count only if it listens on nothing else.
PEERLANE_API std::vector<NetworkPort> network_ports(const Context& context);

/// Why a port cannot reach a GPU's memory itself. Nothing if a pattern has gone there and back, which is
/// tried once for each pair. Without `gpu` it is the calling thread's current one, or else any in use.
PEERLANE_API std::optional<std::string> gpudirect_obstacle(const Context& context, const NetworkPort& port,
                                                           std::optional<int> gpu = {});

/// Why the connection by which this handle came has ended, if it has. Two contexts that have each dialled
/// have two, and the peer is lost only with the last; but the notices that were on their way on this one are
/// gone.
PEERLANE_API std::optional<std::string> connection_loss(const Peer& peer);

/// Writes an address into as few bytes as `into` has, and pads them. 44 bytes hold one IPv4 endpoint and 56
/// one of IPv6; those that do not fit are left out, but still become rails once the peer has connected.
/// Throws `std::invalid_argument` if none fits. The result is as secret as the address.
PEERLANE_API void pack_address(std::string_view address, std::span<std::byte> into);

/// Gives an address for `Context::connect`. Throws `std::invalid_argument` if the bytes hold none.
PEERLANE_API std::string unpack_address(std::span<const std::byte> packed);

}  // namespace peerlane
