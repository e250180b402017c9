#include "messaging/shuttling.hpp"

#include "copier/shuttle.hpp"
#include "cuda/gpu.hpp"
#include "os/ordered_by_peer.hpp"
#include "route/thresholds.hpp"
#include "transfer/far_hold.hpp"

namespace peerlane::messaging {
namespace {

using copier::Shuttle;

cuda::Address address_of(const std::atomic<std::uint64_t>& word) {
  return reinterpret_cast<cuda::Address>(&word);
}

std::optional<layout::Address> run_on(const Posting& posting, int gpu) {
  return posting.use_sms && posting.view->device() == Device::cuda(gpu) ? single_run(*posting.view)
                                                                        : std::nullopt;
}

using PeerAccess = std::vector<std::shared_ptr<const void>>;

/// What a shuttle must hold to read that many bytes of an outbox, if it may.
std::optional<PeerAccess> access_to(const MappedOutbox& outbox, std::uint64_t bytes) {
  constexpr std::uint64_t most_across_link =
      route::thresholds::peer_link_blocks * copier::kernel::shuttle_block_bytes;
  if (outbox.itinerary->legs.front().far.is_peer_memory && bytes > most_across_link) return std::nullopt;
  PeerAccess held;
  for (const auto& access : outbox.itinerary->peer_access) {
    if (!held.emplace_back(access.lock())) return std::nullopt;
  }
  return held;
}

/// Holds a send until its kernel has ended, and passes on the receiver's answer.
class Departure {
 public:
  Departure(SharedSend send, std::shared_ptr<Sender> sender, Shuttle shuttle, int gpu)
      : send_(std::move(send)), sender_(std::move(sender)), shuttle_(std::move(shuttle)), fault_(gpu) {}

  void queue_on(const cuda::CallerStream& stream) {
    const cuda::OnGpu on_gpu(stream.gpu);
    shuttle_.queue(stream.handle, flag_.name().value, flag_.baton().ready.address(),
                   address_of(flag_.baton().packed));
  }

  bool has_ended() {
    if (flag_.baton().packed < flag_.name().value) return fault_.has_faulted();
    // If nobody else holds the send, it has ended in another way.
    return flag_.is_taken() || send_.use_count() == 1;
  }

  void finish() {
    const os::OrderedByPeer after_its_reads{};
    if (fault_.failure()) {
      send_->fail(*fault_.failure());
      sender_->sweep();
    } else if (flag_.is_taken()) {
      sender_->note_taken(*send_);
    }
  }

 private:
  SharedSend send_;  // First, so that it is let go last.
  std::shared_ptr<Sender> sender_;
  Shuttle shuttle_;
  copier::FaultCheck fault_;
  const Sender::LentFlag& flag_ = *send_->flag;
};

/// Holds a receive, and the sender's outbox, until the stream is past its kernel.
class Collection {
 public:
  Collection(SharedReceive receive, std::shared_ptr<EnvelopeRing> ring, const wire::Parcel& parcel,
             const MappedOutbox& outbox, PeerAccess peer_access, Shuttle shuttle, int gpu)
      : receive_(std::move(receive)),
        ring_(std::move(ring)),
        itinerary_(outbox.itinerary),
        hold_(itinerary_->legs.front()),
        peer_access_(std::move(peer_access)),
        shuttle_(std::move(shuttle)),
        fault_(gpu),
        baton_(ring_->baton(*parcel.flag)),
        number_(parcel.flag->value),
        is_watched_by_sender_(parcel.watches_baton) {}

  void queue_on(const cuda::CallerStream& stream, os::Duration patience) {
    const cuda::OnGpu on_gpu(stream.gpu);
    try {
      if (!is_ready()) {
        watched_.emplace(streams::Wait{stream.gpu, stream.handle, patience, [this] { return !is_ready(); },
                                       [this](const os::Failure& cause) -> os::Task {
                                         give_up(cause);
                                         return [] {};
                                       }});
        cuda::check(baton_.ready.await_on(stream.handle, number_), "queueing a transfer on the stream");
      }
      shuttle_.queue(stream.handle, number_, address_of(baton_.taken));
    } catch (...) {
      give_up(os::Failure::current());
      throw;
    }
  }

  bool has_ended() {
    if (baton_.taken >= number_) return true;
    if (const auto cause = is_ready() ? std::nullopt : cause_to_stop()) give_up(*cause);
    return fault_.has_faulted();
  }

  void finish() {
    watched_.reset();
    if (fault_.failure()) receive_->fail(*fault_.failure());
    if (is_watched_by_sender_ && !is_disputed_ && !fault_.failure()) receive_->answer_to.reset();
  }

 private:
  bool is_ready() const { return baton_.ready.reached(number_); }

  std::optional<os::Failure> cause_to_stop() const {
    if (auto cause = receive_->cause_to_stop()) return cause;
    const peers::Peer& sender = *itinerary_->legs.front().peer;
    return sender.is_lost() ? std::optional(sender.loss()) : std::nullopt;
  }

  /// Fails the receive and releases its stream, unless the bytes are there after all. Then they stay there:
  /// the sender uses the slot again only once it has been answered.
  void give_up(const os::Failure& cause) {
    if (is_ready()) return;
    // Before the last look, so that a sender who sees `taken` after a failure sees this too.
    is_disputed_ = true;
    for (std::uint64_t seen = 0; seen < number_ && !baton_.disputed.compare_exchange_weak(seen, number_);) {
    }
    if (is_ready()) return;
    receive_->fail(cause);
    baton_.ready.set(number_);
  }

  SharedReceive receive_;  // First, so that it is let go last.
  std::shared_ptr<EnvelopeRing> ring_;
  std::shared_ptr<const transfer::Itinerary> itinerary_;
  transfer::FarHold hold_;
  PeerAccess peer_access_;
  Shuttle shuttle_;
  copier::FaultCheck fault_;
  Baton& baton_;
  std::uint64_t number_;
  bool is_watched_by_sender_;
  std::atomic<bool> is_disputed_ = false;
  std::optional<streams::Watched> watched_;
};

template <class Trip>
void watch(const Services& services, std::shared_ptr<Trip> trip) {
  auto has_ended = [under_way = trip.get()] { return under_way->has_ended(); };
  services.engine.traffic().watcher.watch(has_ended, [held = std::move(trip)] { held->finish(); });
}

}  // namespace

bool send_by_shuttle(const Services& services, const std::shared_ptr<Sender>& sender, const SharedSend& send,
                     const Outbox::Slot& slot, const cuda::CallerStream& stream) {
  const std::uint64_t bytes = send->posting().bytes();
  const std::optional<layout::Address> src = run_on(send->posting(), stream.gpu);
  auto shuttle =
      src ? Shuttle::prepare(stream.gpu, *single_run(*slot.chunk) + slot.offset, *src, bytes) : std::nullopt;
  if (!shuttle) return false;

  auto departure = std::make_shared<Departure>(send, sender, std::move(*shuttle), stream.gpu);
  departure->queue_on(stream);
  watch(services, std::move(departure));
  const wire::Parcel parcel{slot.share, bytes, true, slot.offset, send->flag->name(), true};
  sender->fill(*send, {wire::Envelope::Kind::parcel, wire::encode(parcel)});
  return true;
}

bool receive_by_shuttle(const Services& services, const SharedReceive& receive,
                        const std::shared_ptr<EnvelopeRing>& ring, const wire::Parcel& parcel,
                        const MappedOutbox& outbox, const cuda::CallerStream& stream) {
  if (!ring || !parcel.flag || !parcel.offset || !parcel.use_sms || outbox.gpu != stream.gpu) return false;
  if (*parcel.offset > outbox.bytes || parcel.bytes > outbox.bytes - *parcel.offset) wire::throw_malformed();
  const std::optional<layout::Address> dst = run_on(receive->posting(), stream.gpu);
  std::optional<PeerAccess> access = access_to(outbox, parcel.bytes);
  if (!dst || !access || !receive->after.are_met() || !ring->pin(stream.gpu)) return false;
  auto shuttle = Shuttle::prepare(stream.gpu, *dst, outbox.address + *parcel.offset, parcel.bytes);
  if (!shuttle) return false;

  receive->status()->describe({outbox.itinerary, parcel.bytes, outbox.itinerary->lane()});
  auto collection = std::make_shared<Collection>(receive, ring, parcel, outbox, std::move(*access),
                                                 std::move(*shuttle), stream.gpu);
  collection->queue_on(stream, services.streams.patience());
  watch(services, std::move(collection));
  return true;
}

}  // namespace peerlane::messaging
