#pragma once

#include <atomic>
#include <memory>

#include "transfer/awaited.hpp"
#include "transfer/planning/itinerary.hpp"

namespace peerlane::transfer {

/// All that a transfer has found out about its route while it was under way.
struct Remarks {
  std::vector<std::string> reasons{};
  bool has_fallback = false;
  std::uint64_t diverted_bytes = 0;

  /// The lane that has carried most of a transfer, or of a leg, of that size.
  Lane lane_for(Lane planned, std::uint64_t bytes) const {
    return planned == Lane::rdma && diverted_bytes > bytes / 2 ? Lane::tcp : planned;
  }
};

/// What the holder of a transfer sees of it, and may tell it.
class Status : public sync::Outcome, public std::enable_shared_from_this<Status> {
 public:
  /// A message that no itinerary describes has a lane and a method instead.
  struct Summary {
    std::shared_ptr<const Itinerary> itinerary{};
    std::uint64_t bytes = 0;
    Lane lane = Lane::local;
    std::string_view method{};
    Remarks remarks{};

    static Summary of(const std::shared_ptr<const Itinerary>& planned) {
      return {planned->record ? planned->record : planned, planned->bytes, planned->lane()};
    }
    Route route() const;
  };

  Status() = default;
  Status(Summary summary, Awaited awaited) : summary_(std::move(summary)), awaited_(std::move(awaited)) {}
  /// Of a part of a transfer, or of one replay. It stops when the whole does, and its failure is the whole's.
  explicit Status(std::shared_ptr<Status> whole) : observed(true), whole_(std::move(whole)) {}
  Status(const Status&) = delete;
  Status& operator=(const Status&) = delete;
  /// Logs a failure that nobody has looked at.
  ~Status();

  Summary summary() const;
  void describe(Summary summary);
  void remark(const route::Remark& remark);

  void advance(std::uint64_t bytes);
  /// At least so many bytes have landed.
  std::uint64_t bytes_done() const;

  void note_wait(Awaited awaited);
  /// That of its latest part, while that runs.
  std::string describe_wait() const;

  /// Asks it to stop. A cancellation may lose the race; any other cause fails it for sure.
  void stop(const os::Failure& cause);
  std::optional<os::Failure> cause_to_stop() const;
  /// For what is not polled: `wake` runs after each `stop`. It must not block.
  void on_stop(os::Task wake);

  /// The first failure counts, and is known from then on, though the transfer may still touch its memory.
  void fail(const os::Failure& failure);
  bool has_failed() const { return failed_; }
  std::optional<os::Failure> failure_so_far() const;

  /// Settles it, with that failure if there is one.
  void finish();

  std::atomic<bool> observed = false;
  /// Something is ordered after it.
  std::atomic<bool> followed = false;
  /// Set, before anybody else sees it, if it is in a graph. Finds what its replays have done wrong.
  os::Task inspect_replays;

 private:
  const std::shared_ptr<Status> whole_;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> failed_ = false;
  std::atomic<std::uint64_t> advanced_ = 0;

  mutable std::mutex details_mutex_;
  Summary summary_;
  Awaited awaited_;
  std::weak_ptr<const Status> part_;
  std::optional<os::Failure> stop_cause_;
  std::optional<os::Failure> first_failure_;
  os::Task wake_;
};

using SharedStatus = std::shared_ptr<Status>;

/// For the warden: fails it without blocking, and gives the rest of stopping it.
inline os::Task give_up(const SharedStatus& status, const os::Failure& cause) {
  status->fail(cause);
  return [status, cause] { status->stop(cause); };
}

inline os::Failure context_closed() {
  return {os::Failure::Kind::cancelled, "the transfer's context was closed"};
}

}  // namespace peerlane::transfer
