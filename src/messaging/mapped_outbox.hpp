#pragma once

#include "peerlane/error.hpp"
#include "transfer/far_hold.hpp"

namespace peerlane::messaging {

/// A part of a peer's outbox that kernels on that GPU can read.
struct MappedOutbox {
  /// Of an earlier message from it.
  std::shared_ptr<const transfer::Itinerary> itinerary;
  int gpu = 0;
  layout::Address address = 0;
  std::uint64_t bytes = 0;

  const transfer::Leg& leg() const { return itinerary->legs.front(); }
};

/// All that keeps it readable. The shuttles that are under way share one.
class HeldOutbox : public MappedOutbox {
 public:
  /// Throws `Revoked` or `PeerLost`.
  explicit HeldOutbox(const MappedOutbox& mapped) : MappedOutbox(mapped), hold_(leg()) {
    for (const auto& access : itinerary->peer_access) {
      if (!peer_access_.emplace_back(access.lock())) throw Revoked("peer access has been disabled");
    }
  }

 private:
  transfer::FarHold hold_;
  std::vector<std::shared_ptr<const void>> peer_access_;
};

}  // namespace peerlane::messaging
