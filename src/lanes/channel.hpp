#pragma once

#include <sys/uio.h>

#include <span>

#include "os/fd.hpp"
#include "os/waiting.hpp"

namespace peerlane::lanes {

/// A reliable stream of bytes, both ways, for one thread at a time. It throws `PeerLost` once it is broken.
class Channel {
 public:
  enum class Flow { out, in };

  explicit Channel(os::SharedFd socket) : socket_(std::move(socket)) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  /// Moves what can be moved without waiting, and returns how much. It is done with the buffers by then.
  virtual std::size_t move_some(Flow flow, std::span<const iovec> buffers) = 0;

  /// False if nothing can be moved by the deadline. After that, `socket` turns readable when bytes come in.
  virtual bool wait(Flow flow, os::Deadline deadline) = 0;

  /// Shorter runs are better packed first.
  virtual std::uint64_t shortest_direct_run() const = 0;

  /// Shutting it down breaks the channel.
  const os::Fd& socket() const { return *socket_; }

 private:
  os::SharedFd socket_;
};

}  // namespace peerlane::lanes
