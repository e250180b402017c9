#pragma once

#include <string_view>
#include <vector>

#include "os/socket.hpp"

namespace peerlane::peers {

struct TcpListener {
  os::Fd socket;
  /// What to tell others, best first.
  std::vector<os::Endpoint> endpoints;
};

/// Listens as the `listen` option says. Throws `std::invalid_argument` if that makes no sense.
TcpListener listen_as(std::string_view option);

}  // namespace peerlane::peers
