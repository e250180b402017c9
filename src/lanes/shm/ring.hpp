#pragma once

// A channel of two rings in a memfd, one each way. The Unix socket passes the memfd, wakes a sleeping end,
// and shows when the other end is gone.

#include <memory>

#include "lanes/channel.hpp"

namespace peerlane::lanes {

std::unique_ptr<Channel> create_rings(os::SharedSocket socket);

/// The other end. Call it once the socket is readable.
std::unique_ptr<Channel> join_rings(os::SharedSocket socket);

}  // namespace peerlane::lanes
