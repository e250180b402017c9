#pragma once

#include <poll.h>

#include "lanes/channel.hpp"
#include "os/socket.hpp"
#include "route/thresholds.hpp"

namespace peerlane::lanes {

/// The bytes cross the socket itself.
class SocketChannel final : public Channel {
 public:
  using Channel::Channel;

  std::size_t move_some(Flow flow, std::span<const iovec> buffers) override {
    return flow == Flow::out ? os::send_some(socket(), buffers) : os::receive_some(socket(), buffers);
  }

  bool wait(Flow flow, os::Deadline deadline) override {
    return os::wait_for_fd(socket().get(), flow == Flow::out ? POLLOUT : POLLIN, deadline);
  }

  std::uint64_t shortest_direct_run() const override { return route::thresholds::socket_run; }
};

}  // namespace peerlane::lanes
