#pragma once

#include "sync/watcher.hpp"
#include "sync/work.hpp"
#include "transfer/ledger.hpp"

namespace peerlane::transfer {

/// What the holder of a transfer sees of it.
struct Status : sync::Outcome {
  explicit Status(std::shared_ptr<const Itinerary> planned) : itinerary(std::move(planned)) {}
  Status(const Status&) = delete;
  Status& operator=(const Status&) = delete;
  /// Logs a failure that nobody has looked at.
  ~Status();

  std::shared_ptr<const Itinerary> itinerary;
  std::atomic<bool> cancelled = false;
  std::atomic<bool> observed = false;
  /// Something is ordered after it.
  std::atomic<bool> followed = false;
};

/// A transfer in flight: holds its near memory. Its destruction is its completion.
class Run final : public sync::Work, public std::enable_shared_from_this<Run> {
 public:
  /// `in_flight` is the context's count of its transfers; shutting it cancels them.
  Run(const Prepared& prepared, std::optional<std::string> notice, sync::Turnstile& in_flight, Ledger& ledger,
      sync::Watcher& watcher);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() override;

  const std::shared_ptr<Status>& status() const { return status_; }
  const Itinerary& itinerary() const { return *status_->itinerary; }

  /// Takes all the leases and mappings, before any byte moves, and gives each leg's work. That holds its own,
  /// so a slow peer does not hold up another's `revoke`. Throws `Revoked`.
  std::vector<sync::SharedWork> begin();

  bool should_stop() override;
  void fail(os::Failure failure) override;

 private:
  class LegWork;

  std::optional<os::Failure> cause_to_stop() const;
  void check_alive(const peers::Peer& peer);
  void send_notices();

  sync::Turnstile::Pass in_flight_;  // First, so that the context outlives all the rest.
  Ledger& ledger_;
  sync::Watcher& watcher_;
  std::shared_ptr<Status> status_;
  std::optional<std::string> notice_;
  std::vector<shares::SharedRegion> regions_;
  std::vector<sync::Turnstile::Pass> uses_;
  std::optional<os::Deadline> begun_;

  std::atomic<bool> failed_ = false;
  std::optional<os::Failure> failure_;  ///< Written by whoever sets `failed_`, and read only at the end.
};

}  // namespace peerlane::transfer
