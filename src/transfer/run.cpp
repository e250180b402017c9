#include "transfer/run.hpp"

#include "os/log.hpp"
#include "os/ordered_by_peer.hpp"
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

class Run::LegWork final : public sync::Work {
 public:
  LegWork(std::shared_ptr<Run> run, const Leg& leg) : run_(std::move(run)), leg_(leg) {
    for (const shares::HeldLease* lease : leg.leases) {
      if (!leases_.emplace_back(lease->enter())) shares::revoked_share().raise();
    }
    for (const auto& mapping : leg.mappings) {
      if (mappings_.emplace_back(mapping.lock())) continue;
      leg.peer->throw_if_lost();
      shares::revoked_share().raise();
    }
  }
  LegWork(const LegWork&) = delete;
  LegWork& operator=(const LegWork&) = delete;

  /// A mapping outlives its owner, so a copy on it does not show that the owner is still there. This asks
  /// while the leases are held, since an owner that closes waits for those.
  ~LegWork() override {
    if (leases_.empty()) return;
    const os::OrderedByPeer before_revocation{};
    run_->check_alive(*leg_.peer);
  }

  bool should_stop() override { return run_->should_stop(); }
  void fail(os::Failure failure) override { run_->fail(std::move(failure)); }

 private:
  std::shared_ptr<Run> run_;  // First, so that the leases are left before a notice goes out.
  const Leg& leg_;
  std::vector<sync::Turnstile::Pass> leases_;
  std::vector<std::shared_ptr<const shares::Mapping>> mappings_;
};

Run::~Run() {
  if (!begun_) fail({Kind::other, "the transfer could not be started"});
  if (notice_) send_notices();
  const os::Duration duration = begun_ ? os::Clock::now() - *begun_ : os::Duration::zero();
  ledger_.record(itinerary(), std::max(duration, os::Duration(1)), failed_);
  uses_.clear();
  regions_.clear();
  status_->settle(std::move(failure_));
  if (status_->followed) watcher_.nudge();
}

std::vector<sync::SharedWork> Run::begin() {
  begun_ = os::Clock::now();
  std::vector<sync::SharedWork> works;
  works.reserve(itinerary().legs.size());
  for (const Leg& leg : itinerary().legs) works.push_back(std::make_shared<LegWork>(shared_from_this(), leg));
  return works;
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

void Run::check_alive(const peers::Peer& peer) {
  if (peer.is_lost()) return fail(peer.loss());
  if (peer.terms().process.has_exited()) fail(peer.lost_because("its process has exited"));
}

void Run::send_notices() {
  const auto& peers = itinerary().peers;
  for (const peers::SharedPeer& peer : peers) check_alive(*peer);
  if (failed_) return;
  for (auto peer = peers.begin(); peer != peers.end(); ++peer) {
    // Views of one context may have come over different connections.
    const auto is_same = [&](const peers::SharedPeer& other) {
      return other->terms().context == (*peer)->terms().context;
    };
    if (std::none_of(peers.begin(), peer, is_same)) (*peer)->send(wire::Notice{*notice_});
  }
}

}  // namespace peerlane::transfer
