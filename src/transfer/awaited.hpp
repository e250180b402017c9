#pragma once

#include <memory>
#include <string>

#include "peers/peer.hpp"
#include "sync/prerequisites.hpp"

namespace peerlane::transfer {

/// What a transfer is waiting for. It is cheap to note, and put into words only for a `Timeout`.
struct Awaited {
  enum class Kind {
    transfers,
    gpu_work,
    sending_stream,
    stream,
    turn,
    bytes,
    signal,
    message,
    credit,
    receive
  };

  Kind kind = Kind::bytes;
  /// A tag, or a signal's value.
  std::uint64_t number = 0;
  /// Of a message. A copy's peers are in its itinerary.
  std::weak_ptr<const peers::Peer> peer{};

  static Awaited of(const sync::Prerequisites& after) {
    return {after.has_outcomes() ? Kind::transfers
            : after.has_marks()  ? Kind::gpu_work
                                 : Kind::sending_stream};
  }
};

struct Itinerary;

/// Ends the sentence "it is waiting for".
std::string describe(const Awaited& awaited, const Itinerary* itinerary);

}  // namespace peerlane::transfer
