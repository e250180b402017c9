#include "shares/mapping_cache.hpp"

namespace peerlane::shares {

void MappingCache::keep(const peers::Peer& owner, const std::shared_ptr<Import>& import) {
  if (import->is_worth_keeping()) imports_.keep({&owner, import->id()}, [&] { return import; });
}

void MappingCache::drop(const peers::Peer& owner, std::uint64_t offer) {
  imports_.drop_if([&](const Key& key, const Import&) { return key == Key(&owner, offer); });
}

void MappingCache::drop_all_of(const peers::Peer& owner) {
  imports_.drop_if([&](const Key& key, const Import&) { return key.first == &owner; });
}

void MappingCache::drop_replaced_by(const Import& newer) {
  imports_.drop_if([&](const Key&, const Import& kept) { return kept.contradicts(newer); });
}

class Loans::Loan {
 public:
  Loan(const peers::SharedPeer& peer, const wire::Offer& offer)
      : peer_(peer),
        id_(offer.id),
        start_(offer.address),
        end_(offer.address + offer.size),
        parts_(offer.parts) {}
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;

  ~Loan() {
    if (const peers::SharedPeer peer = peer_.lock()) peer->send(wire::ForgetOffer{id_});
  }

  bool overlaps(const layout::Segments& segments) const {
    for (std::size_t i = 0; i < segments.addresses.size(); ++i) {
      if (segments.addresses[i] < end_ && start_ < segments.addresses[i] + segments.sizes[i]) return true;
    }
    return false;
  }

 private:
  std::weak_ptr<peers::Peer> peer_;
  std::uint64_t id_;
  memory::Address start_;
  memory::Address end_;
  /// Held so that the next offer of these chunks does not have to export them again.
  std::vector<wire::OfferPart> parts_;
};

void Loans::add(const peers::SharedPeer& peer, const wire::Offer& offer) {
  loans_.keep({peer->terms().session, offer.id}, [&] { return std::make_shared<Loan>(peer, offer); });
}

void Loans::recall(const layout::Segments& segments) {
  loans_.drop_if([&](const Key&, const Loan& loan) { return loan.overlaps(segments); });
}

void Loans::drop_all_of(const peers::Peer& peer) {
  loans_.drop_if([&](const Key& key, const Loan&) { return key.first == peer.terms().session; });
}

}  // namespace peerlane::shares
