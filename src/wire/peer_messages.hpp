#pragma once

// The handshake, and what keeps a connection going. docs/protocol.md has the order of the messages.

#include "wire/frame.hpp"
#include "wire/ticket.hpp"

namespace peerlane::wire {

constexpr std::uint16_t oldest_version = 1;
constexpr std::uint16_t newest_version = 1;

enum class Purpose : std::uint8_t { control, data };

/// The versions come first in every version of it.
struct Hello {
  static constexpr Type type = Type::hello;
  std::uint16_t oldest = oldest_version;
  std::uint16_t newest = newest_version;
  ContextId target{};
  Purpose purpose = Purpose::control;
  /// Whose secret is proven: a ticket's share for a control socket, a session for a data socket.
  std::uint64_t credential = 0;
  Bits128 nonce{};
  Lane lane = Lane::tcp;
  /// The `WantSocket` that a data socket answers, or 0 if the dialler will use it.
  std::uint64_t request = 0;
  auto fields() { return std::tie(oldest, newest, target, purpose, credential, nonce, lane, request); }
};

struct Challenge {
  static constexpr Type type = Type::challenge;
  std::uint16_t version = 0;
  Bits128 nonce{};
  Bits128 proof{};
  auto fields() { return std::tie(version, nonce, proof); }
};

/// What each side of a control socket says of itself.
struct Introduction {
  ContextId context{};
  route::LaneSet lanes;
  std::uint64_t peer_timeout_us = 0;
  std::uint64_t address_space = 0;
  /// Where that number lies in the sender's memory; 0 over TCP.
  std::uint64_t address_space_at = 0;
  auto fields() { return std::tie(context, lanes, peer_timeout_us, address_space, address_space_at); }
};

struct Proof {
  static constexpr Type type = Type::proof;
  Bits128 proof{};
  Introduction introduction;
  os::SharedFd attached{};  ///< The sender's pidfd.
  auto fields() { return std::tie(proof, introduction); }
};

struct Welcome {
  static constexpr Type type = Type::welcome;
  Introduction introduction;
  os::SharedFd attached{};  ///< The sender's pidfd.
  auto fields() { return std::tie(introduction); }
};

/// Ends a handshake at any step.
struct Refusal {
  static constexpr Type type = Type::refusal;
  os::Failure failure;
  auto fields() { return std::tie(failure); }
};

struct Heartbeat {
  static constexpr Type type = Type::heartbeat;
  static auto fields() { return std::tie(); }
};

struct Goodbye {
  static constexpr Type type = Type::goodbye;
  /// The mark that a `Flushed` would have had.
  std::uint64_t handled = 0;

  auto fields() { return std::tie(handled); }
};

/// Asks the side that dialled for a data socket, since it may not be reachable itself.
struct WantSocket {
  static constexpr Type type = Type::want_socket;
  std::uint64_t request = 0;
  Lane lane = Lane::tcp;
  auto fields() { return std::tie(request, lane); }
};

struct NoSocket {
  static constexpr Type type = Type::no_socket;
  std::uint64_t request = 0;
  os::Failure failure;
  auto fields() { return std::tie(request, failure); }
};

struct Notice {
  static constexpr Type type = Type::notice;
  static constexpr std::size_t max_bytes = 64 << 10;
  std::string data;
  auto fields() { return std::tie(data); }
};

/// Raises a signal that the sender has opened.
struct Post {
  static constexpr Type type = Type::post;
  std::uint64_t share = 0;
  std::uint64_t count = 0;

  auto fields() { return std::tie(share, count); }
};

/// The frames that carry something for the application.
inline bool is_flushed_for(Type type) {
  return type == Type::notice || type == Type::post || type == Type::envelope || type == Type::envelope_ring;
}

/// Its mark counts those frames. A `Flushed` repeats it, and so comes after they have been handled.
struct Flush {
  static constexpr Type type = Type::flush;
  std::uint64_t mark = 0;

  auto fields() { return std::tie(mark); }
};

struct Flushed : Flush {
  static constexpr Type type = Type::flushed;
};

}  // namespace peerlane::wire
