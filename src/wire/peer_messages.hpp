#pragma once

// The handshake, and what keeps a connection going. docs/protocol.md has the order of the messages.

#include "wire/frame.hpp"
#include "wire/signing_key.hpp"
#include "wire/ticket.hpp"

namespace peerlane::wire {

constexpr std::uint16_t oldest_version = 1;
constexpr std::uint16_t newest_version = 1;

/// What a new socket is for.
enum class Purpose : std::uint8_t {
  control,        ///< A new peer.
  strand,         ///< A further strand of a peer's control connection.
  dialler_asks,   ///< A data link.
  listener_asks,  ///< A data link that a `WantSocket` asked for.
};

constexpr Purpose last_of(Purpose) { return Purpose::listener_asks; }

/// The versions come first in every version of it.
struct Hello {
  static constexpr Type type = Type::hello;
  std::uint16_t oldest = oldest_version;
  std::uint16_t newest = newest_version;
  ContextId target{};
  Purpose purpose = Purpose::control;
  /// Whose secret is proven: a ticket's share for a new peer, and otherwise a session.
  std::uint64_t credential = 0;
  Bits128 nonce{};
  Lane lane = Lane::tcp;
  /// Of a data link, as the side that asks on it numbers them.
  std::uint64_t link = 0;
  /// Which of the `Welcome`'s interfaces was dialled, unless it is a new peer.
  std::uint16_t interface = 0;
  /// If both sides say so, and the socket is TCP, TLS begins after the `Challenge`.
  bool encrypts = false;
  auto fields() {
    return std::tie(oldest, newest, target, purpose, credential, nonce, lane, link, interface, encrypts);
  }
};

struct Challenge {
  static constexpr Type type = Type::challenge;
  std::uint16_t version = 0;
  Bits128 nonce{};
  Bits128 proof{};
  route::LaneSet lanes{};
  bool encrypts = false;
  auto fields() { return std::tie(version, nonce, proof, lanes, encrypts); }
};

/// What each side of a control socket says of itself.
struct Introduction {
  /// Its fingerprint is the context's id. The signature is of this handshake.
  PublicKey key{};
  Signature signature{};
  route::LaneSet lanes{};
  std::uint64_t peer_timeout_us = 0;
  std::uint64_t address_space = 0;
  /// Where that number lies in the sender's memory; 0 over TCP.
  std::uint64_t address_space_at = 0;
  /// Its RDMA ports, if the lane could come into use; and if it has none, why.
  std::vector<route::Nic> ports{};
  std::string against_rdma{};
  bool expects_rdma = false;
  auto fields() {
    return std::tie(key, signature, lanes, peer_timeout_us, address_space, address_space_at, ports,
                    against_rdma, expects_rdma);
  }
};

struct Proof {
  static constexpr Type type = Type::proof;
  Bits128 proof{};
  Introduction introduction{};
  /// The dialler's own, by which this socket leaves.
  route::Nic interface {};
  os::SharedFd attached{};  ///< The sender's pidfd.
  auto fields() { return std::tie(proof, introduction, interface); }
};

struct Welcome {
  static constexpr Type type = Type::welcome;
  Introduction introduction{};
  /// Where a new peer on TCP may dial further rails, and which of these it has reached now.
  std::vector<route::Nic> interfaces{};
  std::uint16_t port = 0;
  std::uint16_t reached = 0;
  os::SharedFd attached{};  ///< The sender's pidfd.
  auto fields() { return std::tie(introduction, interfaces, port, reached); }
};

/// Ends a handshake at any step.
struct Refusal {
  static constexpr Type type = Type::refusal;
  os::Failure failure;
  auto fields() { return std::tie(failure); }
};

/// It and `Resume` belong to one strand of the control connection. All other frames are numbered, from 0.
struct Heartbeat {
  static constexpr Type type = Type::heartbeat;
  /// Each round goes on every strand, so one that falls behind the others has been cut.
  std::uint64_t round = 0;
  /// How many frames have come, and need not be kept.
  std::uint64_t received = 0;
  auto fields() { return std::tie(round, received); }
};

/// The sender's frames go on on this strand. Some may have come already.
struct Resume {
  static constexpr Type type = Type::resume;
  std::uint64_t next = 0;
  auto fields() { return std::tie(next); }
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
  std::uint64_t link = 0;
  Lane lane = Lane::tcp;
  std::uint16_t interface = 0;
  auto fields() { return std::tie(link, lane, interface); }
};

/// Says that the socket is being served, or why there is none.
struct SocketAnswer {
  static constexpr Type type = Type::socket_answer;
  std::uint64_t link = 0;
  std::optional<os::Failure> failure{};
  auto fields() { return std::tie(link, failure); }
};

/// The asker has given a link up. Its owner ends it too, and answers once nothing of it can land any more.
struct Drain {
  static constexpr Type type = Type::drain;
  std::uint64_t link = 0;
  auto fields() { return std::tie(link); }
};

struct Drained : Drain {
  static constexpr Type type = Type::drained;
};

struct Notice {
  static constexpr Type type = Type::notice;
  static constexpr std::size_t max_bytes = 64 << 10;
  /// A sender stops once so much is unread, as far as it has been told.
  static constexpr std::int64_t window = 64 << 20;
  static constexpr std::int64_t cost(std::size_t bytes) { return static_cast<std::int64_t>(bytes) + 64; }
  std::string data;
  auto fields() { return std::tie(data); }
};

/// Returns the cost of notices that the application has taken.
struct NoticesRead {
  static constexpr Type type = Type::notices_read;
  std::uint32_t cost = 0;
  auto fields() { return std::tie(cost); }
};

/// Raises a signal that the sender has opened.
struct Post {
  static constexpr Type type = Type::post;
  std::uint64_t share = 0;
  std::uint64_t count = 0;

  auto fields() { return std::tie(share, count); }
};

/// The signal's share has been revoked. It is sent only between machines, where no lease tells.
struct NotPosted {
  static constexpr Type type = Type::not_posted;
  static auto fields() { return std::tie(); }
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
