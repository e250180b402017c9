#pragma once

// Pairs a listener's interfaces with this machine's.

#include "os/interfaces.hpp"
#include "peers/rails.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::peers {

constexpr std::size_t max_rails = 16;

route::Nic nic_of(const os::Interface& interface);
/// The interface that has an address, with just that one. Failing that, it is named after the address.
route::Nic nic_with(const std::vector<os::Interface>& interfaces, const os::IpAddress& address);
os::IpAddress local_address(const os::Fd& socket);

/// The interface by which a TCP socket leaves.
route::Nic own_interface(const os::Fd& socket);

/// The one TCP rail to a peer on this machine.
RailPlan loopback_rail(std::vector<os::Endpoint> endpoints = {});

/// The dialler's TCP rails to a listener on another machine. The first is the one that has been `reached`.
std::vector<RailPlan> plan_rails(const wire::Welcome& welcome, const os::Endpoint& reached,
                                 const route::Nic& left_by);

}  // namespace peerlane::peers
