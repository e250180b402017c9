#include "transfer/run.hpp"

#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "shares/share.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::transfer {
namespace {

using Kind = os::Failure::Kind;

os::Failure context_closed() { return {Kind::cancelled, "the transfer's context was closed"}; }

}  // namespace

Status::~Status() {
  if (is_settled() && failure() && !observed) {
    os::log(LogLevel::warning, "a transfer that nobody waited for failed: {}", failure()->message);
  }
}

Run::Run(const Prepared& prepared, std::optional<std::string> notice, sync::Turnstile& in_flight,
         Ledger& ledger, sync::Watcher& watcher)
    : in_flight_(in_flight.enter()),
      ledger_(ledger),
      watcher_(watcher),
      status_(std::make_shared<Status>(prepared.itinerary)),
      notice_(std::move(notice)),
      regions_(prepared.regions) {
  if (!in_flight_) throw Error("the context is closed");
  uses_.reserve(regions_.size());
  for (const shares::SharedRegion& region : regions_) uses_.push_back(region->use());
}

Run::~Run() {
  // In this order: an owner that closes waits for the leases, and one that hears the notice may revoke at
  // once.
  if (!failed_) check_owners();
  leases_.clear();
  if (!failed_ && notice_) send_notices();
  ledger_.record(itinerary(), std::max<Seconds>(os::Clock::now() - begun_, os::Duration(1)), failed_);
  mappings_.clear();
  uses_.clear();
  regions_.clear();
  status_->settle(std::move(failure_));
  if (status_->followed) watcher_.nudge();
}

void Run::begin() {
  begun_ = os::Clock::now();
  for (const auto& share : itinerary().shares) {
    if (share->lease && !leases_.emplace_back(share->lease->enter())) shares::revoked_share().raise();
  }
  for (const Leg& leg : itinerary().legs) {
    for (const auto& mapping : leg.mappings) {
      if (mappings_.emplace_back(mapping.lock())) continue;
      leg.peer->throw_if_lost();
      shares::revoked_share().raise();
    }
  }
}

bool Run::should_stop() {
  if (failed_) return true;
  if (auto cause = cause_to_stop()) fail(std::move(*cause));
  return failed_;
}

void Run::fail(os::Failure failure) {
  // Closing drops the peers too, but they are not the cause.
  if (in_flight_->is_shut()) failure = context_closed();
  if (!failed_.exchange(true)) failure_ = std::move(failure);
}

std::optional<os::Failure> Run::cause_to_stop() const {
  if (status_->cancelled) return os::Failure{Kind::cancelled, "the transfer was cancelled"};
  if (in_flight_->is_shut()) return context_closed();
  for (const peers::SharedPeer& peer : itinerary().peers) {
    if (peer->is_lost()) return peer->loss();
  }
  for (const auto& share : itinerary().shares) {
    if (share->lease && share->lease->is_revoked()) return shares::revoked_share();
  }
  return std::nullopt;
}

/// A mapping outlives its owner, so a copy on it says nothing of whether the owner is still there.
void Run::check_owners() {
  for (const Leg& leg : itinerary().legs) {
    if (!leg.peer || (leg.choice.way == route::Way::served && !notice_)) continue;
    if (leg.peer->is_lost()) return fail(leg.peer->loss());
    if (leg.peer->terms().process.has_exited()) return fail(leg.peer->lost_because("its process has exited"));
  }
}

void Run::send_notices() {
  const auto& peers = itinerary().peers;
  for (auto peer = peers.begin(); peer != peers.end(); ++peer) {
    // Views of one context may have come over different connections.
    const auto is_same = [&](const peers::SharedPeer& other) {
      return other->terms().context == (*peer)->terms().context;
    };
    if (std::none_of(peers.begin(), peer, is_same)) (*peer)->send(wire::Notice{*notice_});
  }
}

}  // namespace peerlane::transfer
