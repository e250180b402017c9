#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "os/trace.hpp"
#include "sync/watcher.hpp"
#include "sync/work.hpp"
#include "transfer/ledger.hpp"
#include "transfer/status.hpp"

namespace peerlane::transfer {

/// What a transfer is to do besides moving bytes.
struct Errand {
  SharedStatus status = std::make_shared<Status>();
  std::optional<std::string> notice{};
  /// Runs after the last byte has moved or the transfer has failed, and before it is done. It may fail it.
  std::function<void(Status&)> last_step{};
  /// False keeps it out of the statistics: it moves nothing, or only serves another transfer.
  bool counts = true;
};

/// Throws `std::invalid_argument` for a notice that cannot be sent, and `Unsupported` if a peer has no room
/// for it.
void check_notice(const Errand& errand, const Itinerary& itinerary);

/// What all the transfers of a context share.
struct Traffic {
  sync::Watcher& watcher;
  /// A fallback is an error.
  bool is_strict = false;
  Ledger ledger{};
  /// Shutting it cancels them.
  sync::Turnstile in_flight{};

  /// Throws once it is shut.
  sync::Turnstile::Pass enter();

  /// For a call that starts something; what is in flight must be able to finish. Throws `Unsupported`.
  void check_room() const;
  /// Logs a fallback once, or under `strict` gives the failure that it is.
  std::optional<os::Failure> fall_back(const std::string& why);
  /// Closing drops the peers too, but they are not the cause.
  void fail(Status& status, const os::Failure& failure) const {
    status.fail(in_flight.is_shut() ? context_closed() : failure);
  }
  void finish(Status& status) const;
};

/// A transfer in flight: holds its near memory. Its destruction is its completion.
class Run final : public sync::Work, public std::enable_shared_from_this<Run> {
 public:
  Run(const Prepared& prepared, Errand errand, Traffic& traffic);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() override;

  const SharedStatus& status() const { return errand_.status; }
  const Itinerary& itinerary() const { return *itinerary_; }
  bool has_sequel() const { return errand_.notice || errand_.last_step; }

  /// Takes all the leases and mappings, before any byte moves, and gives each leg's work. That holds its own,
  /// so a slow peer does not hold up another's `revoke`. Throws `Revoked`.
  std::vector<sync::SharedWork> begin();

  bool should_stop() override;
  void fail(os::Failure failure) override { traffic_.fail(*status(), failure); }
  void remark(const route::Remark& remark) override;
  void advance(std::uint64_t bytes) override { status()->advance(bytes); }

 private:
  class LegWork;

  std::optional<os::Failure> cause_to_stop() const;
  void check_alive(const peers::Peer& peer);
  void check_notices_can_go();
  void send_notices();

  sync::Turnstile::Pass in_flight_;  // First, so that the context outlives all the rest.
  Traffic& traffic_;
  std::shared_ptr<const Itinerary> itinerary_;
  Errand errand_;
  std::vector<shares::SharedRegion> regions_;
  std::vector<sync::Turnstile::Pass> uses_;
  std::vector<memory::PeerAccessHold> peer_access_;
  std::optional<os::Deadline> begun_;
  std::optional<os::TraceRange> trace_;
  std::atomic<bool> has_remarks_ = false;
};

using SharedRun = std::shared_ptr<Run>;

}  // namespace peerlane::transfer
