#pragma once

#include "lanes/channel.hpp"
#include "lanes/rdma/joining.hpp"

namespace peerlane::lanes::rdma {

/// Requests, verdicts and small chunks go through it. Larger chunks use its connection directly.
class QueuePairChannel final : public Channel {
 public:
  QueuePairChannel(const os::SharedSocket& socket, const Transport::End& end)
      : Channel(socket), joined_(join(socket, end)) {}

  Connection& connection() const { return *joined_.connection; }
  const std::string& far_port() const { return joined_.far_port; }

  std::size_t move_some(Flow flow, std::span<const iovec> buffers) override {
    return flow == Flow::out ? connection().send_some(buffers, nullptr) : connection().take_some(buffers);
  }

  bool wait(Flow flow, os::Deadline deadline) override { return connection().wait(flow, deadline); }
  const os::Fd& doorbell() const override { return connection().fd(); }
  std::uint64_t shortest_direct_run() const override { return Connection::packet_bytes; }

 private:
  Joined joined_;
};

}  // namespace peerlane::lanes::rdma
