#include "os/connected_socket.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "os/socket.hpp"

namespace peerlane::os {

std::size_t Socket::send_some(std::span<const iovec> buffers, const Fd* attached) {
  return tls_ ? tls_->send_some(buffers) : os::send_some(fd_, buffers, attached);
}

std::size_t Socket::receive_some(std::span<const iovec> buffers, SharedFd* attached) {
  return tls_ ? tls_->receive_some(buffers) : os::receive_some(fd_, buffers, attached);
}

bool Socket::wait(Flow flow, Deadline deadline) {
  if (flow == Flow::out) return wait_for_fd(fd_.get(), POLLOUT, deadline);
  return has_read_ahead() || wait_for_fd(fd_.get(), POLLIN, deadline);
}

void Socket::shut() {
  is_shut_ = true;
  ::shutdown(fd_.get(), SHUT_RDWR);
}

}  // namespace peerlane::os
