#pragma once

#include <map>

#include "shares/leases.hpp"
#include "shares/region.hpp"
#include "sync/signal.hpp"

namespace peerlane::shares {

struct Entry {
  std::string name;
  SharedRegion region;
  layout::Selection selection;
};

/// What is shared, and on what conditions.
struct Listing {
  std::vector<Entry> entries;
  bool is_bundle = false;
  bool writable = false;
  std::optional<std::string> name{};
  /// Stands in place of the entries.
  std::shared_ptr<sync::Signal> signal{};
  /// The one session that may open it, with no token.
  std::optional<std::uint64_t> granted_to{};
};

/// An `open` that awaits its answer.
struct Asker {
  std::weak_ptr<peers::Peer> peer;
  std::uint64_t request = 0;
  wire::Bits128 proof{};
};

/// The owner's record of a share. The shelf's lock guards it; but whoever is inside `served` may read the
/// listing without that.
struct Share {
  std::uint64_t id = 0;
  Listing listing;
  /// For the owner's own threads, while they serve a peer.
  sync::Turnstile served{};
  /// Until the work that it is ordered after has ended, askers wait.
  bool in_effect = false;
  std::optional<os::Failure> failure{};
  std::vector<Asker> askers{};
  /// The sessions that have opened it, with a lease for those that can reach the memory themselves.
  std::map<std::uint64_t, std::unique_ptr<GrantedLease>> grants{};
  os::Reactor::Timer timer{};

  bool is_revoked() const { return served.is_shut(); }
};

/// The proofs that an `Open` and its `Opened` carry. They hold for one connection only.
inline wire::Bits128 opener_proof(const wire::Bits128& secret, const peers::Peer& peer) {
  return wire::sign(secret, "opener", wire::encode(peer.terms().session_key));
}
inline wire::Bits128 owner_proof(const wire::Bits128& secret, const peers::Peer& peer) {
  return wire::sign(secret, "owner", wire::encode(peer.terms().session_key));
}

inline os::Failure revoked_share() {
  return {os::Failure::Kind::revoked,
          "the share has been revoked or has expired; ask its owner to share it again"};
}

inline os::Failure revoked_signal() {
  return {os::Failure::Kind::revoked,
          "the signal's share has been revoked or has expired, so it was not raised"};
}

}  // namespace peerlane::shares
