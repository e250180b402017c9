#pragma once

#include <atomic>
#include <memory>

#include "os/byte_stream.hpp"
#include "os/tls.hpp"

namespace peerlane::os {

/// A TCP or Unix socket that is connected. Every byte between machines that is not RDMA passes through here.
class Socket final : public ByteStream {
 public:
  explicit Socket(Fd fd) : fd_(std::move(fd)) {}

  /// All that follows is encrypted, once `is_ready`.
  void start_tls(const Tls::Key& key, Tls::Role role) { tls_ = std::make_unique<Tls>(fd_, key, role); }
  bool is_encrypted() const { return tls_ != nullptr; }
  /// False while TLS's handshake awaits the other end.
  bool is_ready() { return !tls_ || tls_->shake_hands(); }

  std::size_t send_some(std::span<const iovec> buffers, const Fd* attached) override;
  std::size_t receive_some(std::span<const iovec> buffers, SharedFd* attached) override;
  bool wait(Flow flow, Deadline deadline) override;
  const Fd& fd() const override { return fd_; }
  bool has_read_ahead() const override { return tls_ && tls_->has_read_ahead(); }
  void shut() override;

  /// Whether this side has shut it.
  bool is_shut() const { return is_shut_; }

 private:
  Fd fd_;
  std::unique_ptr<Tls> tls_;
  std::atomic<bool> is_shut_ = false;
};

using SharedSocket = std::shared_ptr<Socket>;

}  // namespace peerlane::os
