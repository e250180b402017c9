#pragma once

// Send and receive. Each message is announced by an envelope. Envelopes are numbered, and travel through a
// ring in shared memory where there is one with room, and otherwise as frames. All else is frames.

#include "wire/frame.hpp"

namespace peerlane::wire {

struct Envelope {
  /// What the body is. The numbers travel on the wire: only append.
  enum class Kind : std::uint32_t {
    letter,  ///< The message itself.
    parcel,  ///< A `Parcel`.
    broken,  ///< The text of the error that the send failed with.
  };
  static constexpr Type type = Type::envelope;
  static constexpr std::size_t max_body_bytes = 64 << 10;
  /// The credit that a sender starts with.
  static constexpr std::int64_t window = 512 << 10;
  static constexpr std::int64_t cost(std::size_t body_bytes) {
    return static_cast<std::int64_t>(body_bytes) + 128;
  }

  /// From 1, for each connection.
  std::uint64_t serial = 0;
  std::int64_t tag = 0;
  Kind kind = Kind::letter;
  std::string body{};

  auto fields() { return std::tie(serial, tag, kind, body); }
};

constexpr Envelope::Kind last_of(Envelope::Kind) { return Envelope::Kind::broken; }

/// A message that the receiver fetches, from a share that was granted to it.
struct Parcel {
  struct Flag {
    std::uint32_t index = 0;
    std::uint64_t value = 0;

    auto fields() { return std::tie(index, value); }
  };

  std::uint64_t share = 0;
  std::uint64_t bytes = 0;
  route::SmLimit sms{};
  /// Where it lies, if the share is an outbox, which serves many messages. Otherwise it is the whole share.
  std::optional<std::uint64_t> offset{};
  /// One of the ring's. Until it is up, the bytes are not there.
  std::optional<Flag> flag{};
  /// What a shuttle leaves behind the bytes. Its sender watches the flag's baton, so a receiver may answer
  /// there instead of by `Taken`.
  std::optional<std::uint64_t> stamp{};

  /// From the first byte.
  static constexpr std::uint64_t stamp_offset(std::uint64_t bytes) { return (bytes + 7) / 8 * 8; }
  static constexpr std::uint64_t with_stamp(std::uint64_t bytes) { return stamp_offset(bytes) + 8; }

  auto fields() { return std::tie(share, bytes, sms, offset, flag, stamp); }
};

struct EnvelopeRing {
  static constexpr Type type = Type::envelope_ring;
  os::SharedFd attached;

  static auto fields() { return std::tie(); }
};

/// Wakes a receiver that has asked for it in the ring.
struct Bell {
  static constexpr Type type = Type::bell;

  static auto fields() { return std::tie(); }
};

/// Returns the cost of envelopes that have been matched.
struct Credit {
  static constexpr Type type = Type::credit;
  std::uint32_t bytes = 0;

  auto fields() { return std::tie(bytes); }
};

/// The sender has run out of credit, or has some again.
struct Stalled {
  static constexpr Type type = Type::stalled;
  bool is_stalled = false;

  auto fields() { return std::tie(is_stalled); }
};

/// Lets a stalled sender send one envelope without credit, so that no tag holds up another.
struct Wanted {
  static constexpr Type type = Type::wanted;
  std::int64_t tag = 0;

  auto fields() { return std::tie(tag); }
};

/// Asks for a parcel back. The `Taken` tells who won.
struct Withdrawn {
  static constexpr Type type = Type::withdrawn;
  std::uint64_t serial = 0;
  std::int64_t tag = 0;

  auto fields() { return std::tie(serial, tag); }
};

/// Ends a parcel, and reports a letter that did not fit.
struct Taken {
  static constexpr Type type = Type::taken;
  std::uint64_t serial = 0;
  Lane lane = Lane::local;
  std::optional<os::Failure> failure{};

  auto fields() { return std::tie(serial, lane, failure); }
};

}  // namespace peerlane::wire
