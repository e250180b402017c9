#pragma once

#include <map>
#include <mutex>
#include <set>

#include "messaging/by_serial.hpp"
#include "messaging/delivery.hpp"
#include "messaging/slip.hpp"

namespace peerlane::messaging {

/// Matches the envelopes from one context with the receives from it, first in, first out for each tag.
class Receiver : public std::enable_shared_from_this<Receiver> {
 public:
  struct Claim {
    wire::Parcel parcel;
    std::uint64_t serial;
    std::shared_ptr<EnvelopeRing> ring;
    transfer::SharedStatus status;
  };
  /// Gives the status of the receive that takes the parcel, or null. It runs under the lock.
  using Accept = std::function<transfer::SharedStatus(const wire::Parcel&, const peers::Peer& sender)>;

  explicit Receiver(const Services& services)
      : threads_(services.threads),
        traffic_(services.engine.traffic()),
        courier_(std::make_shared<Courier>(services)) {}

  Courier& courier() const { return *courier_; }

  /// Takes the tag's next envelope, if that is there, is a parcel, and is accepted.
  std::optional<Claim> claim(std::int64_t tag, const Accept& accept);
  /// Delivers the tag's next message, if that is there. The receive has no passage yet.
  bool receive_if_there(const SharedReceive& receive, const cuda::CallerStream& stream);
  void post(SharedReceive receive);
  /// Drops the receives that have failed or were asked to stop.
  void sweep();

  /// A small message for host memory stays in the ring until somebody asks about its receive, since a caller
  /// who is about to wait would only be slowed by the bell. This is that asking.
  void attend();

  /// Polls the ring for a moment, which is far quicker than being woken.
  void wait_briefly(const transfer::Status& status, os::Deadline deadline);

  /// Takes the view; or is false, if this has to be a `Receive`. A slip must stay where it is while it is
  /// posted.
  bool post(Slip& slip, std::shared_ptr<const shares::View>& view, std::span<char> buffer, std::int64_t tag);
  Slip::State look_for(Slip& slip, int looks);
  /// Promotes it, if it is still posted.
  const transfer::SharedStatus& status_of(Slip& slip);

  bool has_unreceived() const;

  // For the control thread.
  void on(const peers::SharedPeer& from, const wire::EnvelopeRing& ring);
  void on(const peers::SharedPeer& from, const wire::Envelope& envelope);
  void on(const peers::SharedPeer& from, const wire::Bell& bell);
  void on(const peers::SharedPeer& from, const wire::Stalled& stalled);
  void on(const peers::SharedPeer& from, const wire::Withdrawn& withdrawn);
  void on_loss(const peers::SharedPeer& peer, bool was_last_connection);

 private:
  class Turn;

  /// What lasts as long as the connection that the sender uses.
  struct Inbound {
    peers::SharedPeer peer;
    std::shared_ptr<EnvelopeRing> ring{};
    transfer::Ledger::Letters* letters = nullptr;
    std::uint64_t next_serial = 1;
    std::int64_t credit_owed = 0;
    bool is_stalled = false;
    /// The tags that were `Wanted` for receives which have since been cancelled. The sender still honours
    /// them.
    std::multiset<std::int64_t> spare_wishes{};
    /// The receives that are fetching parcels.
    BySerial<transfer::Status> fetching{};
  };

  Slip::State collect(Slip& slip);
  void promote_slip();
  void sweep_on_stop(transfer::Status& status);
  void set_wake(Turn& turn, bool was_woken);
  void hear(const peers::SharedPeer& from);
  /// It stops before an envelope of the claimed tag that no posted receive wants.
  void drain_ring(Turn& turn, std::optional<std::int64_t> claimed = {});
  void arrive(const EnvelopeView& envelope, Turn& turn);
  bool use_spare_wish(std::int64_t tag);
  void hold_unreceived(const EnvelopeView& envelope);
  Arrival keep(const EnvelopeView& envelope) const;
  std::optional<Arrival> take_unreceived(Receive& receive);
  void note_match(const transfer::SharedStatus& receive, const EnvelopeView& envelope);
  void repay(std::size_t body_bytes);

  os::ThreadPool& threads_;
  transfer::Traffic& traffic_;
  std::shared_ptr<Courier> courier_;

  mutable std::mutex mutex_;
  Inbound inbound_;
  /// Only while nothing else is posted.
  Slip* slip_ = nullptr;
  std::multimap<std::int64_t, SharedReceive> posted_;
  std::multimap<std::int64_t, Arrival> unreceived_;
  std::int64_t unreceived_cost_ = 0;
  std::atomic<int> pollers_ = 0;
  /// Some posted receive must not be left until it is asked about.
  std::atomic<bool> is_attentive_ = false;
};

}  // namespace peerlane::messaging
