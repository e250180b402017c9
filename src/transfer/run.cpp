#include "transfer/run.hpp"

#include <fmt/core.h>

#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"
#include "shares/share.hpp"
#include "transfer/far_hold.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::transfer {

namespace {

std::string trace_name(const Itinerary& itinerary) {
  const Leg& leg = itinerary.legs.front();
  return fmt::format("{} {} B on {}",
                     !leg.peer      ? "copy"
                     : leg.is_get() ? "get"
                                    : "put",
                     itinerary.bytes, to_string(itinerary.lane()));
}

}  // namespace

void check_notice(const Errand& errand, const Itinerary& itinerary) {
  if (!errand.notice) return;
  if (itinerary.peers.empty())
    throw std::invalid_argument("a notice goes to the far side, and this copy has none");
  if (errand.notice->size() > wire::Notice::max_bytes) {
    throw std::invalid_argument(fmt::format("a notice has {} bytes, and the limit is {}",
                                            errand.notice->size(), wire::Notice::max_bytes));
  }
  for (const peers::SharedPeer& peer : itinerary.peers) peer->check_room_for_notice();
}

sync::Turnstile::Pass Traffic::enter() {
  sync::Turnstile::Pass pass = in_flight.enter();
  if (!pass) throw Error("the context is closed");
  return pass;
}

void Traffic::check_room() const {
  constexpr std::uint32_t max_in_flight = 1 << 18;
  if (in_flight.count() < max_in_flight) return;
  throw Unsupported(fmt::format(
      "a context has {} transfers, sends and receives in flight at most; wait for some", max_in_flight));
}

std::optional<os::Failure> Traffic::fall_back(const std::string& why) {
  if (is_strict) {
    return os::Failure{os::Failure::Kind::unsupported,
                       "the context is strict, and this copy would take a slower path, " + why};
  }
  ledger.mention(why);
  return std::nullopt;
}

void Traffic::finish(Status& status) const {
  status.finish();
  if (status.followed) watcher.nudge();
}

Run::Run(const Prepared& prepared, Errand errand, Traffic& traffic)
    : in_flight_(traffic.enter()),
      traffic_(traffic),
      itinerary_(prepared.itinerary),
      errand_(std::move(errand)),
      regions_(prepared.regions) {
  uses_.reserve(regions_.size());
  for (const shares::SharedRegion& region : regions_) uses_.push_back(region->use());
  for (const auto& hold : itinerary_->peer_access) {
    if (!peer_access_.emplace_back(hold.lock()))
      throw Revoked("the peer access that this copy was planned with has been disabled; plan it again");
  }
  status()->describe(Status::Summary::of(itinerary_));
}

class Run::LegWork final : public sync::Work {
 public:
  LegWork(std::shared_ptr<Run> run, const Leg& leg) : run_(std::move(run)), leg_(leg), hold_(leg) {}
  LegWork(const LegWork&) = delete;
  LegWork& operator=(const LegWork&) = delete;

  /// A mapping outlives its owner, so a copy on it does not show that the owner is still there. This asks
  /// while the leases are held, since an owner that closes waits for those.
  ~LegWork() override {
    if (leg_.leases.empty()) return;
    const os::OrderedByPeer before_revocation{};
    run_->check_alive(*leg_.peer);
  }

  bool should_stop() override { return run_->should_stop(); }
  void fail(os::Failure failure) override { run_->fail(std::move(failure)); }
  void remark(const route::Remark& remark) override { run_->remark(remark); }
  void advance(std::uint64_t bytes) override { run_->advance(bytes); }

 private:
  std::shared_ptr<Run> run_;  // First, so that the leases are left before a notice goes out.
  const Leg& leg_;
  FarHold hold_;
};

Run::~Run() {
  if (!begun_) fail({os::Failure::Kind::other, "the transfer could not be started"});
  if (errand_.notice) check_notices_can_go();
  if (errand_.last_step) os::run_logged([this] { errand_.last_step(*status()); });
  if (errand_.notice && !status()->has_failed()) send_notices();
  if (const auto failure = status()->failure_so_far(); failure && (errand_.counts || has_sequel())) {
    for (const peers::SharedPeer& peer : itinerary().peers) peer->note_failure(*failure);
  }
  if (errand_.counts) {
    const os::Duration duration = begun_ ? os::Clock::now() - *begun_ : os::Duration::zero();
    traffic_.ledger.record(itinerary(), std::max(duration, os::Duration(1)), status()->has_failed(),
                           has_remarks_ ? status()->summary().remarks : Remarks());
  }
  uses_.clear();
  peer_access_.clear();
  regions_.clear();
  trace_.reset();
  traffic_.finish(*status());
}

std::vector<sync::SharedWork> Run::begin() {
  begun_ = os::Clock::now();
  if (!itinerary().legs.empty()) {
    status()->note_wait({Awaited::Kind::bytes});
    if (os::is_traced()) trace_.emplace(trace_name(itinerary()));
  }
  std::vector<sync::SharedWork> works;
  works.reserve(itinerary().legs.size());
  for (const Leg& leg : itinerary().legs) works.push_back(std::make_shared<LegWork>(shared_from_this(), leg));
  return works;
}

void Run::remark(const route::Remark& remark) {
  has_remarks_ = true;
  status()->remark(remark);
  if (!remark.is_fallback) return;
  if (auto refusal = traffic_.fall_back(remark.reason)) fail(std::move(*refusal));
}

bool Run::should_stop() {
  if (status()->has_failed()) return true;
  if (auto cause = cause_to_stop()) fail(std::move(*cause));
  return status()->has_failed();
}

std::optional<os::Failure> Run::cause_to_stop() const {
  if (auto cause = status()->cause_to_stop()) return cause;
  if (in_flight_->is_shut()) return context_closed();
  for (const peers::SharedPeer& peer : itinerary().peers) {
    if (peer->is_lost()) return peer->loss();
  }
  for (const auto& share : itinerary().shares) {
    if (share->lease && share->lease->is_revoked()) return share->peer->loss_or(shares::revoked_share());
  }
  return std::nullopt;
}

void Run::check_alive(const peers::Peer& peer) {
  const bool has_exited = peer.process().has_exited();
  if (peer.is_lost()) return fail(peer.loss());
  if (has_exited) fail(peer.lost_because("its process has exited"));
}

void Run::check_notices_can_go() {
  for (const peers::SharedPeer& peer : itinerary().peers) check_alive(*peer);
  try {
    check_notice(errand_, itinerary());
  } catch (const Unsupported&) {
    fail(os::Failure::current());
  }
}

void Run::send_notices() {
  const auto& peers = itinerary().peers;

  for (auto peer = peers.begin(); peer != peers.end(); ++peer) {
    // Views of one context may have come over different connections.
    const auto is_same = [&](const peers::SharedPeer& other) {
      return other->terms().context == (*peer)->terms().context;
    };
    if (std::none_of(peers.begin(), peer, is_same)) (*peer)->notify(*errand_.notice);
  }
}

}  // namespace peerlane::transfer
