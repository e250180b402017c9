#include <poll.h>

#include "lanes/transport.hpp"
#include "os/socket.hpp"
#include "route/thresholds.hpp"

namespace peerlane::lanes {
namespace {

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

class Tcp final : public Transport {
 public:
  std::unique_ptr<Channel> carry(os::SharedFd socket, End) const override {
    return std::make_unique<SocketChannel>(std::move(socket));
  }
};

}  // namespace

const Transport& tcp_transport() { return os::per_process<Tcp>(); }

}  // namespace peerlane::lanes
