#pragma once

#include "lanes/channel.hpp"
#include "route/thresholds.hpp"

namespace peerlane::lanes {

/// The bytes cross the socket itself.
class SocketChannel final : public Channel {
 public:
  using Channel::Channel;

  std::size_t move_some(Flow flow, std::span<const iovec> buffers) override {
    return flow == Flow::out ? socket().send_some(buffers, nullptr) : socket().receive_some(buffers, nullptr);
  }

  bool wait(Flow flow, os::Deadline deadline) override { return socket().wait(flow, deadline); }

  std::uint64_t shortest_direct_run() const override {
    return socket().is_encrypted() ? route::thresholds::tls_run : route::thresholds::socket_run;
  }
};

}  // namespace peerlane::lanes
