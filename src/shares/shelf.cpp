// Sharing, and answering those who open. Revoking is in revoke.cpp.

#include "shares/shelf.hpp"

#include "os/log.hpp"
#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"

namespace peerlane::shares {
namespace {

constexpr std::size_t max_name_bytes = 1024;
constexpr std::size_t max_awaited_names = 1 << 16;
constexpr std::size_t max_askers = 1 << 16;
constexpr std::size_t max_shares = 1 << 20;
/// Then the peer is told to ask again, so that names which it has given up on do not pile up.
constexpr std::chrono::seconds name_wait{2};

void check(const Listing& listing) {
  if (const auto& name = listing.name; name && (name->empty() || name->size() > max_name_bytes)) {
    throw std::invalid_argument(fmt::format("a share's name must have 1 to {} bytes", max_name_bytes));
  }
  if (listing.name && wire::looks_like_ticket(*listing.name)) {
    throw std::invalid_argument("a share's name must not look like a token, since revoke takes either");
  }
  for (const Entry& entry : listing.entries) {
    entry.region->check_intact();
    if (listing.writable && entry.region->read_only()) {
      throw std::invalid_argument("read-only memory cannot be shared as writable");
    }
  }
}

}  // namespace

Shelf::Shelf(const peers::Identity& self, peers::Roster& roster, os::Reactor& reactor,
             os::ThreadPool& cleaners, sync::Watcher& watcher)
    : self_(self), roster_(roster), reactor_(reactor), cleaners_(cleaners), watcher_(watcher) {
  roster.on<wire::Open>([this](const peers::SharedPeer& peer, const wire::Open& open) {
    try {
      on_open(peer, open);
    } catch (const Error&) {
      peer->send(wire::NotOpened{open.request, os::Failure::current()});
    }
  });
  roster.on<wire::Post>(
      [this](const peers::SharedPeer& peer, const wire::Post& post) { on_post(*peer, post); });
  const auto tell_lessee = [this](const peers::SharedPeer& peer, auto message) {
    lessee_of(*peer)->on(message);
  };
  roster.on<wire::Wake>(tell_lessee);
  roster.on<wire::Rest>(tell_lessee);
  roster.on<wire::Returned>(tell_lessee);
  roster.on_loss([this](const peers::SharedPeer& peer) { on_loss(*peer); });
}

std::uint64_t Shelf::add(Listing listing, sync::Prerequisites prerequisites, os::Deadline expiry) {
  check(listing);
  for (const Entry& entry : listing.entries) entry.region->prepare_offers();
  const auto share = std::make_shared<Share>();
  share->listing = std::move(listing);
  const std::optional<std::string>& name = share->listing.name;
  {
    const std::lock_guard lock(mutex_);
    if (closed_) throw Error("the context is closed");
    if (shares_.size() >= max_shares)
      throw Unsupported(
          fmt::format("a context has {} shares at most; revoke those that are done with, or give them a ttl",
                      max_shares));
    // Again under the lock, where a region that is being closed looks for its shares.
    for (const Entry& entry : share->listing.entries) entry.region->check_open();
    if (name && find_live(*name)) {
      throw std::invalid_argument(
          fmt::format("the name '{}' is shared already; revoke it first", os::printable(*name)));
    }
    share->id = ++shares_made_;
    shares_[share->id] = share;
    if (name) {
      by_name_.emplace(*name, share);
      while (auto awaited = awaited_names_.extract(*name))
        share->askers.push_back(std::move(awaited.mapped()));
    }
    if (expiry != os::never) remove_later(share->id, expiry);
  }
  if (prerequisites.are_settled()) {
    take_effect(*share, prerequisites.failure());
  } else {
    const auto awaited = std::make_shared<sync::Prerequisites>(std::move(prerequisites));
    watcher_.watch([share, awaited] { return share->is_revoked() || awaited->are_settled(); },
                   [this, share, awaited] { take_effect(*share, awaited->failure()); });
  }
  return share->id;
}

void Shelf::check_live(std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  const auto share = find(id);
  if (!share || share->is_revoked()) revoked_share().raise();
}

std::shared_ptr<Share> Shelf::opened_by(const peers::Peer& peer, std::uint64_t id) const {
  const std::lock_guard lock(mutex_);
  auto share = find(id);
  if (!share || share->is_revoked()) revoked_share().raise();
  if (!share->grants.contains(peer.terms().session))
    throw AccessDenied("that share was not opened by this peer");
  return share;
}

void Shelf::on_open(const peers::SharedPeer& peer, const wire::Open& open) {
  Asker asker{peer, open.request};
  if (open.granted) {
    const std::lock_guard lock(mutex_);
    const auto share = find(open.share);
    if (!share || share->listing.granted_to != peer->terms().session) revoked_share().raise();
    return answer(*share, asker);
  }
  if (!open.name) {
    const wire::Bits128 secret = self_.secret_of(open.share);
    if (!wire::same_proof(open.proof, opener_proof(secret, *peer))) {
      throw AccessDenied("the secret in this token is not the one that the peer gave out");
    }
    asker.proof = owner_proof(secret, *peer);
  } else if (!peer->terms().by_address) {
    throw AccessDenied(
        "opening by name needs a connection made with the context's address; call connect() first");
  }
  const std::lock_guard lock(mutex_);
  if (const auto share = open.name ? find_live(*open.name) : find(open.share)) return answer(*share, asker);
  if (!open.name) revoked_share().raise();
  if (open.name->size() > max_name_bytes || awaited_names_.size() >= max_awaited_names) {
    throw Unsupported(fmt::format("a context lets peers wait for {} names at most, of up to {} bytes",
                                  max_awaited_names, max_name_bytes));
  }
  awaited_names_.emplace(*open.name, asker);
  reactor_.at(os::Clock::now() + name_wait, [this, name = *open.name, asker] { stop_awaiting(name, asker); });
}

void Shelf::on_post(peers::Peer& peer, const wire::Post& post) const {
  std::unique_lock lock(mutex_);
  const auto share = find(post.share);
  const bool is_open = share && share->listing.signal && share->grants.contains(peer.terms().session);
  lock.unlock();
  const os::OrderedByPeer after_its_bytes{};
  if (const sync::Turnstile::Pass unrevoked = is_open ? share->served.enter() : nullptr) {
    share->listing.signal->add(post.count);
  } else if (peer.terms().distance == route::Distance::network) {
    peer.send(wire::NotPosted());
  }
}

void Shelf::stop_awaiting(const std::string& name, const Asker& asker) {
  const peers::SharedPeer peer = asker.peer.lock();
  const std::lock_guard lock(mutex_);
  for (auto [awaited, end] = awaited_names_.equal_range(name); peer && awaited != end; ++awaited) {
    if (awaited->second.request != asker.request || awaited->second.peer.lock() != peer) continue;
    awaited_names_.erase(awaited);
    return peer->send(wire::NotOpened{asker.request, {os::Failure::Kind::timeout, "ask again"}});
  }
}

void Shelf::on_loss(const peers::Peer& peer) {
  const std::uint64_t session = peer.terms().session;
  std::vector<std::shared_ptr<sync::Signal>> orphaned;
  std::unique_lock lock(mutex_);
  lease_tables_.erase(session);
  lessees_.erase(session);
  std::erase_if(awaited_names_, [&](const auto& entry) { return entry.second.peer.lock().get() == &peer; });
  for (const auto& [id, share] : shares_) {
    if (!share->grants.contains(session)) continue;
    retire_grant(*share, session);
    if (share->listing.signal) orphaned.push_back(share->listing.signal);
  }
  // One that closed has posted all that it meant to, and others may post the rest, by any share of the
  // signal.
  if (peer.said_goodbye() && !orphaned.empty()) {
    for (const auto& [id, share] : shares_) {
      if (!share->grants.empty()) std::erase(orphaned, share->listing.signal);
    }
  }
  lock.unlock();
  for (const auto& signal : orphaned) signal->break_off(peer.loss());
}

void Shelf::take_effect(Share& share, const std::optional<os::Failure>& failure) {
  const std::lock_guard lock(mutex_);
  share.in_effect = true;
  share.failure = failure;
  for (const Asker& asker : std::exchange(share.askers, {})) answer(share, asker);
}

void Shelf::answer(Share& share, const Asker& asker) {
  const peers::SharedPeer peer = asker.peer.lock();
  if (!peer || peer->is_lost()) return;
  try {
    if (share.is_revoked()) revoked_share().raise();
    if (share.askers.size() >= max_askers)
      throw Unsupported(fmt::format("{} opens at most may wait for a share to take effect", max_askers));
    if (!share.in_effect) return share.askers.push_back(asker);
    if (share.failure) throw Revoked("the share never took effect; at its owner, " + share.failure->message);
    wire::Opened opened{asker.request, share.id, asker.proof, share.listing.writable,
                        share.listing.is_bundle};
    bool offered = false;
    for (const Entry& entry : share.listing.entries) {
      entry.region->check_intact();
      offered = entry.region->announce(peer) || offered;
      opened.entries.push_back({entry.name, entry.region->id(), wire::flatten(entry.selection)});
    }
    opened.is_signal = share.listing.signal != nullptr;
    if (opened.is_signal) share.listing.signal->mend();
    if (const GrantedLease* lease = grant(share, peer, offered)) lease->describe_in(opened);
    peer->send(opened);
  } catch (const Error&) {
    peer->send(wire::NotOpened{asker.request, os::Failure::current()});
  }
}

const GrantedLease* Shelf::grant(Share& share, const peers::SharedPeer& peer, bool offered) {
  const peers::Terms& terms = peer->terms();
  std::unique_ptr<GrantedLease>& lease = share.grants[terms.session];
  if (lease) return lease.get();
  if (terms.distance != route::Distance::network) {
    std::shared_ptr<LeaseTable>& table = lease_tables_[terms.session];
    if (!table) {
      table = std::make_shared<LeaseTable>(peer->process());
      peer->send(wire::LeaseTable{table->fd()});
    }
    lease = TableLease::from(table);
  } else if (offered && !has_dismissed_lessees_) {
    std::shared_ptr<Lessee>& lessee = lessees_[terms.session];
    if (!lessee) lessee = std::make_shared<Lessee>(peer);
    lease = lessee->grant(share.id);
  }
  return lease.get();
}

std::shared_ptr<Lessee> Shelf::lessee_of(const peers::Peer& peer) const {
  const std::lock_guard lock(mutex_);
  const auto found = lessees_.find(peer.terms().session);
  if (found == lessees_.end()) wire::throw_malformed();
  return found->second;
}

std::shared_ptr<Share> Shelf::find(std::uint64_t id) const {
  const auto found = shares_.find(id);
  return found == shares_.end() ? nullptr : found->second;
}

std::shared_ptr<Share> Shelf::find_live(const std::string& name) const {
  for (auto [named, end] = by_name_.equal_range(name); named != end; ++named) {
    if (!named->second->is_revoked()) return named->second;
  }
  return nullptr;
}

}  // namespace peerlane::shares
