#include "wire.hpp"

#include <sys/socket.h>

#include <array>

namespace peerlane::sim::verbs {
namespace {

constexpr int socket_buffer_bytes = 1 << 20;

template <class Transfer>
ssize_t transfer(Transfer function, int socket, Packet& packet, int flags) {
  std::array<iovec, 2> parts{
      {{&packet.header, sizeof(Header)}, {packet.payload().data(), packet.payload().size()}}};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  return function(socket, &message, flags);
}

}  // namespace

Wire::Wire(Descriptor socket) { attach(std::move(socket)); }

// Closing alone would not show while the NIC's thread polls the socket, or a forked child has it.
void Wire::hang_up() {
  if (!is_closed()) shutdown(socket_.get(), SHUT_RDWR);
  socket_ = Descriptor();
  unsent_.reset();
  inbox.clear();
}

void Wire::attach(Descriptor socket) {
  socket_ = std::move(socket);
  if (!is_closed()) setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &socket_buffer_bytes, sizeof(int));
}

void Wire::send(Packet packet) {
  unsent_ = std::move(packet);
  send_unsent();
}

void Wire::send_unsent() {
  if (!unsent_) return;
  if (is_closed() || transfer(sendmsg, socket_.get(), *unsent_, MSG_NOSIGNAL) >= 0 || errno == EPIPE ||
      errno == ECONNRESET)
    unsent_.reset();
}

pollfd Wire::interest() const {
  return {socket_.get(), static_cast<short>(unsent_ ? POLLIN | POLLOUT : POLLIN), 0};
}

void Wire::exchange() {
  // More than the socket can hold, so that a hang-up that came before this call is always seen.
  constexpr ssize_t most_bytes = 4 * socket_buffer_bytes;
  for (ssize_t bytes = 0; bytes < most_bytes && !is_closed();) {
    const ssize_t size = ::recv(socket_.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
    if (size == 0) socket_ = Descriptor();
    if (size > 0) {
      Packet packet({}, size - sizeof(Header));
      if (transfer(recvmsg, socket_.get(), packet, 0) == size) inbox.push_back(std::move(packet));
      bytes += size;
    }
    // A reset is reported once, ahead of the packets that came before it.
    if (size < 0 && errno != ECONNRESET) break;
  }
  send_unsent();
}

}  // namespace peerlane::sim::verbs
