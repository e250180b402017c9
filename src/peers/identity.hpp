#pragma once

#include "os/waiting.hpp"
#include "route/lanes.hpp"
#include "verbs/device.hpp"
#include "wire/codec.hpp"
#include "wire/signing_key.hpp"
#include "wire/ticket.hpp"

namespace peerlane::peers {

/// Who a context is, and the terms on which it meets others.
class Identity {
 public:
  /// Of options that have their defaults filled in.
  explicit Identity(const Options& options)
      : lanes(route::LaneSet::of(*options.lanes)),
        peer_timeout(std::chrono::ceil<os::Duration>(*options.peer_timeout)),
        encrypts(*options.encrypt),
        nics(verbs::wishes_of(options)) {}

  /// Each ticket's secret is derived, so a revoked token can still be told from a forged one.
  wire::Bits128 secret_of(std::uint64_t share) const {
    return wire::sign(master_, "ticket", wire::encode(share));
  }

  const wire::SigningKey key;
  const wire::ContextId id = wire::fingerprint(key.public_key());
  const route::LaneSet lanes;
  const os::Duration peer_timeout;
  const bool encrypts;
  const verbs::Wishes nics;

 private:
  wire::Bits128 master_ = wire::random_bits();
};

inline std::string socket_name(const wire::ContextId& id) { return "peerlane-" + wire::name_of(id); }

}  // namespace peerlane::peers
