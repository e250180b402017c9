#pragma once

#include <map>
#include <mutex>

#include "messaging/by_serial.hpp"
#include "messaging/envelope_ring.hpp"
#include "messaging/message.hpp"
#include "messaging/outbox.hpp"

namespace peerlane::messaging {

struct Send;
using SharedSend = std::shared_ptr<Send>;

/// Puts the envelopes of one connection's sends on their way: in order for each tag, as credit allows.
class Sender : public std::enable_shared_from_this<Sender> {
 public:
  struct Contents {
    wire::Envelope::Kind kind;
    std::string body;
  };
  struct Queued {
    /// Null once it has failed, and only its receive is still to be told.
    SharedSend send;
    std::optional<Contents> contents{};
  };
  using Queue = std::multimap<std::int64_t, Queued>;

  /// One of the ring's flags, for as long as it is held.
  class LentFlag {
   public:
    LentFlag(std::shared_ptr<EnvelopeRing> ring, sync::LentIndex index, std::uint64_t number)
        : ring_(std::move(ring)), index_(std::move(index)), number_(number) {}

    wire::Parcel::Flag name() const { return {*index_, number_}; }
    EnvelopeRing& ring() const { return *ring_; }
    Baton& baton() const { return ring_->baton(name()); }

   private:
    std::shared_ptr<EnvelopeRing> ring_;
    sync::LentIndex index_;
    std::uint64_t number_;
  };

  Sender(peers::SharedPeer peer, const Services& services);

  const peers::SharedPeer& peer() const { return peer_; }
  Outbox& outbox() { return outbox_; }
  /// Nothing unless there is a ring that the GPU reaches, with a flag free.
  std::optional<LentFlag> lend_flag(int gpu);

  /// Gives a flag that `note_receive_on` raises, when a receive from the peer is next queued on that stream.
  std::shared_ptr<const std::atomic<bool>> note_send_on(cuda::StreamHandle stream);
  void note_receive_on(cuda::StreamHandle stream);

  /// The lane by which it has gone; or nothing, if it would have to wait.
  std::optional<Lane> send_at_once(std::int64_t tag, std::string_view letter);

  /// Gives a send its place. It goes once it has been filled; if it fails first, call `sweep`.
  void enlist(const SharedSend& send);
  /// Only the first call counts.
  void fill(Send& send, Contents contents);
  /// Deals with the sends that have failed or were asked to stop.
  void sweep();

  /// Whether `announce` may be called for that tag.
  bool has_room_for(std::int64_t tag);
  /// Sends a parcel's envelope at once. The send is not kept, and must see to its own withdrawal and to the
  /// peer's loss; only an answer is passed on to it.
  void announce(const SharedSend& send, const wire::Parcel& parcel);
  /// Of a parcel that the receiver's stream fetches.
  transfer::Status::Summary shuttle_summary(std::uint64_t bytes) const;

  // The caller is the control thread, so these leave it the sends that have ended, to drop elsewhere.
  using Ended = std::vector<SharedSend>;
  Ended on(const wire::Credit& credit);
  Ended on(const wire::Wanted& wanted);
  Ended on(const wire::Taken& taken);
  Ended on_loss();

 private:
  void pump(std::int64_t tag, Ended& ended);
  void pump_all(Ended& ended);
  /// Needs the lock.
  bool is_clear_for(std::int64_t tag) const;
  bool may_send(std::int64_t tag);
  void emit(std::int64_t tag, wire::Envelope::Kind kind, std::string_view body);

  peers::SharedPeer peer_;
  Outbox outbox_;
  std::shared_ptr<EnvelopeRing> ring_;
  transfer::Ledger& ledger_;
  transfer::Ledger::Letters* letters_ = nullptr;
  std::atomic<std::uint64_t> flags_lent_ = 0;

  std::mutex mutex_;
  Queue queued_;
  /// Parcels that have been announced, by serial.
  std::map<std::uint64_t, SharedSend> awaited_;
  BySerial<Send> unkept_;
  std::uint64_t serial_ = 0;
  std::int64_t credit_ = wire::Envelope::window;
  bool is_stalled_ = false;
  std::map<std::int64_t, std::uint64_t> wanted_;

  std::map<cuda::StreamHandle, std::shared_ptr<std::atomic<bool>>> sending_streams_;
  std::atomic<bool> has_sending_streams_ = false;
};

struct Send : Message {
  using Message::Message;
  Send(const Send&) = delete;
  Send& operator=(const Send&) = delete;
  ~Send() {
    if (const auto failure = status()->failure_so_far()) posting().peer->note_failure(*failure);
  }

  /// What the receiver reads from. It is let go before the send is done.
  std::shared_ptr<const void> source;
  std::optional<Sender::LentFlag> flag;
  /// A `Taken` frame has come.
  std::atomic<bool> is_answered = false;

  // The sender's lock guards these.
  std::optional<Sender::Queue::iterator> place;
  std::uint64_t serial = 0;
  bool is_withdrawn = false;
};

}  // namespace peerlane::messaging
