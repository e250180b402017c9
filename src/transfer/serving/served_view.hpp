#pragma once

#include "copier/operand.hpp"
#include "shares/shelf.hpp"
#include "wire/data_messages.hpp"

namespace peerlane::transfer {

/// The far side of a peer's transfer, worked out by its owner. It comes from the shares themselves and the
/// peer's steps, so it lies within what was shared. It keeps no memory alive.
class ServedView {
 public:
  using Passes = std::vector<sync::Turnstile::Pass>;

  /// Throws if the peer may not ask that.
  ServedView(const shares::Shelf& shelf, const peers::Peer& peer, const wire::ChunkRequest& request);

  bool answers(const wire::ChunkRequest& request) const {
    return request.transfer == transfer_ && request.direction == direction_ && request.sms == operand_.sms;
  }

  /// The operand may be touched only while these are held. Throws `Revoked`.
  Passes enter() const;

  bool is_revoked() const;
  const copier::Operand& operand() const { return operand_; }
  std::span<const shares::Region* const> regions() const { return regions_; }

 private:
  void append(const shares::Share& share, const wire::Target& target, layout::Effort& effort);

  std::uint64_t transfer_;
  route::Direction direction_;
  std::map<std::uint64_t, std::shared_ptr<shares::Share>> shares_;
  std::vector<const shares::Region*> regions_;
  copier::Operand operand_;
};

}  // namespace peerlane::transfer
