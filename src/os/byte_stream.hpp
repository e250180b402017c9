#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>

#include "os/fd.hpp"
#include "os/waiting.hpp"

namespace peerlane::os {

/// Reliable bytes in both directions. One thread may send while another receives. No call but `wait` blocks,
/// and what fails because of the other end throws `PeerLost`.
class ByteStream {
 public:
  enum class Flow { out, in };

  ByteStream() = default;
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;
  virtual ~ByteStream() = default;

  /// These return how many bytes moved, which may be 0. Bytes that were not taken must be offered again.
  /// A descriptor travels with the bytes on a Unix socket, and nowhere else.
  virtual std::size_t send_some(std::span<const iovec> buffers, const Fd* attached) = 0;
  virtual std::size_t receive_some(std::span<const iovec> buffers, SharedFd* attached) = 0;

  /// False if nothing can be moved by the deadline.
  virtual bool wait(Flow flow, Deadline deadline) = 0;

  /// Turns readable when bytes come in, or the stream breaks.
  virtual const Fd& fd() const = 0;
  /// True if bytes may have come that `fd` does not show.
  virtual bool has_read_ahead() const = 0;

  /// Breaks it, and wakes whoever waits. Any thread may call it.
  virtual void shut() = 0;
};

}  // namespace peerlane::os
