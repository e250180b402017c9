#pragma once

#include "messaging/envelope_ring.hpp"
#include "messaging/message.hpp"

namespace peerlane::messaging {

/// A small receive into host memory, of which only its caller knows. The caller takes the letter straight
/// from the ring, with no status and no queue entry. Whatever else happens first turns it into a `Receive`.
struct Slip {
  enum class State { blank, posted, delivered, promoted };

  // The receiver's lock guards these.
  std::shared_ptr<const shares::View> view;
  Passes passes;
  transfer::SharedStatus status;

  std::span<char> buffer;
  std::int64_t tag = 0;
  /// The letter is there when this word of that ring holds that serial.
  std::shared_ptr<const std::atomic<std::uint64_t>> word;
  std::uint64_t serial = 0;

  std::atomic<State> state = State::blank;
  /// Once it is delivered.
  std::uint64_t bytes = 0;
  Lane lane = Lane::local;
};

}  // namespace peerlane::messaging
