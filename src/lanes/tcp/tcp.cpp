#include "lanes/socket_channel.hpp"
#include "lanes/transport.hpp"

namespace peerlane::lanes {
namespace {

class Tcp final : public Transport {
 public:
  std::unique_ptr<Channel> carry(os::SharedSocket socket, const End&) const override {
    return std::make_unique<SocketChannel>(std::move(socket));
  }
};

}  // namespace

const Transport& tcp_transport() { return os::per_process<Tcp>(); }

}  // namespace peerlane::lanes
