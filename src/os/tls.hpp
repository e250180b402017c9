#pragma once

#include <sys/uio.h>

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "os/fd.hpp"

struct ssl_st;

namespace peerlane::os {

/// TLS 1.3 on a non-blocking socket, by a key that both ends have already. The calls are `ByteStream`'s.
class Tls {
 public:
  using Key = std::array<std::uint8_t, 32>;
  enum class Role { client, server };

  /// The socket must outlive it.
  Tls(const Fd& socket, const Key& key, Role role);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  /// Takes the handshake as far as it can go. True once it is complete, which sending needs.
  bool shake_hands();

  std::size_t send_some(std::span<const iovec> buffers);
  std::size_t receive_some(std::span<const iovec> buffers);
  bool has_read_ahead() const;

 private:
  struct Callbacks;
  struct Free {
    void operator()(ssl_st* session) const;
  };

  bool flush();
  /// After a call that failed: keeps the cause, unless it only lacked bytes.
  void note_failure(int result);
  void throw_if_broken() const;

  const Fd& socket_;
  Key key_;
  mutable std::mutex mutex_;
  /// Records are gathered, so that they share a system call.
  std::string sealed_;
  std::size_t flushed_ = 0;
  /// The caller's bytes that `sealed_` holds. They count as sent once all of it is, or nobody would flush it.
  std::size_t unreported_ = 0;
  std::uint64_t writes_ = 0;
  bool is_starved_ = false;
  std::optional<std::string> broken_;
  std::unique_ptr<ssl_st, Free> session_;
};

}  // namespace peerlane::os
