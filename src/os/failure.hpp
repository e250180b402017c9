#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>

namespace peerlane::os {

/// An error as a value, to hand to another thread or to a peer.
struct Failure {
  /// One for each public error. The numbers travel on the wire: only append.
  enum class Kind : std::uint8_t {
    other,
    peer_lost,
    timeout,
    cancelled,
    revoked,
    still_in_use,
    access_denied,
    unsupported,
  };

  Kind kind = Kind::other;
  std::string message;

  /// The exception being handled.
  static Failure current();

  [[noreturn]] void raise() const;
  std::exception_ptr exception() const;
};

/// Throws `Error` saying that `doing` failed, with the cause in `errno`.
[[noreturn]] void throw_errno(std::string_view doing);

std::string describe_errno(int number);

}  // namespace peerlane::os
