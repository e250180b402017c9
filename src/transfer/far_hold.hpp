#pragma once

#include <memory>
#include <vector>

#include "shares/share.hpp"
#include "transfer/planning/itinerary.hpp"

namespace peerlane::transfer {

/// A leg's leases and mappings, held so that this side may touch the far memory. The leg must outlive it.
class FarHold {
 public:
  /// Throws `Revoked` or `PeerLost`.
  explicit FarHold(const Leg& leg) {
    for (const shares::HeldLease* lease : leg.leases) {
      if (!leases_.emplace_back(lease->enter())) refuse(leg);
    }
    for (const auto& mapping : leg.mappings) {
      if (!mappings_.emplace_back(mapping.lock())) refuse(leg);
    }
  }

 private:
  [[noreturn]] static void refuse(const Leg& leg) { leg.peer->loss_or(shares::revoked_share()).raise(); }

  std::vector<sync::Turnstile::Pass> leases_;
  std::vector<std::shared_ptr<const shares::Mapping>> mappings_;
};

}  // namespace peerlane::transfer
