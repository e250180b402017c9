#pragma once

// Where a context listens, and what it tells others of that.

#include <string_view>
#include <vector>

#include "wire/peer_messages.hpp"

namespace peerlane::peers {

struct TcpListener {
  /// All on one port.
  std::vector<os::Fd> sockets;
  std::uint16_t port = 0;
  /// For tickets, best first.
  std::vector<os::Endpoint> endpoints{};
  /// The interfaces listened on, with just those addresses. The first few are worth a rail each.
  std::vector<route::Nic> interfaces{};
  std::size_t rail_count = 0;

  /// Tells a new peer where it may dial further rails.
  void describe_in(wire::Welcome& welcome, const os::Fd& arrived) const;
};

/// Listens as the options say. Throws `std::invalid_argument` if they make no sense.
TcpListener listen_as(std::string_view listen, std::string_view advertise);

/// True unless some endpoint might be reached from another machine.
bool are_all_loopback(std::span<const os::Endpoint> endpoints);

}  // namespace peerlane::peers
