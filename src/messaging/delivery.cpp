#include "messaging/delivery.hpp"

#include "os/log.hpp"
#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"
#include "transfer/stepping.hpp"

namespace peerlane::messaging {
namespace {

using Kind = wire::Envelope::Kind;

template <class Step>
void attempt(Receive& receive, Step&& step) {
  try {
    if (!receive.fail_if_stopped()) step();
  } catch (const std::exception&) {
    receive.fail(os::Failure::current());
  }
}

void check_fit(Receive& receive, const Arrival& arrival, std::uint64_t bytes) {
  receive.status()->describe(letter_summary(*receive.posting().peer, bytes));
  if (bytes <= receive.posting().bytes()) return;
  receive.answer_to = arrival.from;
  throw Error(fmt::format("a message of {} bytes, with tag {}, does not fit into the receive's {} bytes",
                          bytes, arrival.envelope.tag, receive.posting().bytes()));
}

/// What a direct get from an outbox shows of the whole of it.
std::optional<MappedOutbox> mapped_outbox(const transfer::Prepared& get, const wire::Parcel& parcel,
                                          const shares::View& whole) {
  if (!parcel.offset || get.itinerary->legs.size() != 1) return std::nullopt;
  const transfer::Leg& leg = get.itinerary->legs.front();
  if (leg.bytes() == 0 || !leg.near.on_gpu() || leg.near.is_peer_memory || leg.choice.fallback)
    return std::nullopt;
  return MappedOutbox{get.itinerary, leg.near.gpu, leg.far.sequence.parts().front().origin - *parcel.offset,
                      static_cast<std::uint64_t>(whole.selection().nbytes())};
}

/// Holds a receive while its sender is asked for the share. A frozen sender does not answer, so a stop takes
/// the receive out again.
class Parked {
 public:
  static std::shared_ptr<Parked> park(const SharedReceive& receive, os::ThreadPool& threads) {
    auto parked = std::make_shared<Parked>();
    parked->receive_ = receive;
    const auto give_up = [weak = std::weak_ptr(parked), &threads] {
      const auto self = weak.lock();
      SharedReceive stopped = self ? self->take() : nullptr;
      if (stopped && stopped->fail_if_stopped()) threads.submit([dropped = std::move(stopped)] {});
    };
    receive->status()->on_stop(give_up);
    if (receive->status()->cause_to_stop()) give_up();
    return parked;
  }

  /// Null if it was taken before.
  SharedReceive take() {
    const std::lock_guard lock(mutex_);
    return std::move(receive_);
  }

 private:
  std::mutex mutex_;
  SharedReceive receive_;
};

}  // namespace

void Receive::take_on(const Arrival& arrival) {
  serial = arrival.envelope.serial;
  if (arrival.envelope.kind == Kind::parcel) answer_to = arrival.from;
}

Receive::~Receive() {
  const os::OrderedByPeer before_the_answer{};
  if (const peers::SharedPeer sender = answer_to.lock())
    sender->send(wire::Taken{serial, status()->summary().lane, status()->failure_so_far()});
}

streams::Steps Courier::steps_for(const Posting& posting, int gpu) {
  if (!posting.sms.allows_kernel()) return {};
  const peers::Terms& terms = posting.peer->terms();
  const bool can_map =
      terms.distance != route::Distance::network &&
      terms.common_lanes().has(route::mapping_lane(terms.distance, terms.common_lanes(), true));
  return transfer::steps_for(*posting.view, posting.sms, streams::Steps::Kind::unpack, gpu, can_map);
}

void Courier::deliver(const SharedReceive& receive, Arrival arrival, const cuda::CallerStream* stream) {
  if (receive->passage) receive->passage->watched().note_under_way();

  attempt(*receive, [&] { deliver_or_throw(receive, std::move(arrival), stream); });
}

void Courier::deliver_or_throw(const SharedReceive& receive, Arrival arrival,
                               const cuda::CallerStream* stream) {
  wire::Envelope& envelope = arrival.envelope;
  if (envelope.kind == Kind::broken) throw Error("the matching send failed: " + os::printable(envelope.body));
  if (envelope.kind == Kind::letter) {
    check_fit(*receive, arrival, envelope.body.size());
    const transfer::Prepared copy =
        prepare(*receive, view_of(std::make_shared<std::string>(std::move(envelope.body))), {});
    stop_stream(*receive, stream);
    return services_.streams.start_at(std::move(receive->passage), copy, std::move(receive->after),
                                      receive->part([receive](const transfer::Status&) {}));
  }

  if (envelope.kind != Kind::parcel) wire::throw_malformed();
  const auto parcel = wire::decode<wire::Parcel>(envelope.body);
  check_fit(*receive, arrival, parcel.bytes);
  const peers::SharedPeer sender = arrival.from.lock();
  if (!sender) throw PeerLost("the sender was lost before its message had been fetched");
  if (const auto outbox = known_outbox(sender, parcel.share))
    return fetch(receive, arrival, parcel, outbox, stream);

  stop_stream(*receive, stream);
  services_.opener.open_granted(
      sender, parcel.share,
      [self = shared_from_this(), parked = Parked::park(receive, services_.threads), arrival, parcel](
          const shares::Opener::Result& share, const std::optional<os::Failure>& failure) {
        if (share && parcel.offset) self->remember_outbox({share});
        SharedReceive held = parked->take();
        if (!held) return;
        Receive& waiting = *held;
        self->services_.threads.submit(
            [self, receive = std::move(held), arrival, parcel, share, failure] {
              attempt(*receive, [&] {
                failure ? failure->raise() : self->fetch(receive, arrival, parcel, share, nullptr);
              });
            },
            [&waiting](const os::Failure& cause) { waiting.fail(cause); });
      });
}

void Courier::fetch(const SharedReceive& receive, const Arrival& arrival, const wire::Parcel& parcel,
                    const shares::Opener::Result& share, const cuda::CallerStream* stream) {
  if (share->entries.size() != 1 || (parcel.flag && !arrival.ring)) wire::throw_malformed();
  const shares::View whole(share, 0);
  const shares::View source = parcel.offset ? whole.bytes(*parcel.offset, parcel.bytes) : whole;
  if (static_cast<std::uint64_t>(source.selection().nbytes()) != parcel.bytes) wire::throw_malformed();
  const transfer::Prepared get = prepare(*receive, source, parcel.sms);
  receive->status()->describe(transfer::Status::Summary::of(get.itinerary));

  transfer::Errand errand = receive->part([receive, share](const transfer::Status&) {
    receive->counts = false;
    // A sender that has given this side up does not wait for it, and may have changed the bytes.
    if (share->is_known_revoked())
      receive->fail(share->peer->lost_because("it gave up a message that was being fetched"));
  });
  errand.counts = true;

  transfer::Handover handover;
  if (parcel.flag) handover.awaited = arrival.ring->flag(*parcel.flag);
  if (stream != nullptr && receive->after.are_met() && transfer::is_direct(*get.itinerary, stream->gpu) &&
      (!parcel.flag || arrival.ring->pin(stream->gpu))) {
    if (const auto mapped = parcel.flag ? mapped_outbox(get, parcel, whole) : std::nullopt)
      remember_outbox({share, mapped});
    return services_.streams.start_directly(get, std::move(errand), *stream, handover);
  }
  if (handover.awaited) receive->after.add_flag(*handover.awaited);
  stop_stream(*receive, stream);
  services_.streams.start_at(std::move(receive->passage), get, std::move(receive->after), std::move(errand));
}

void Courier::stop_stream(Receive& receive, const cuda::CallerStream* stream) const {
  if (stream == nullptr) return;
  receive.passage =
      services_.streams.stop(*stream, steps_for(receive.posting(), stream->gpu), receive.status());
  receive.passage->watched().note_under_way();
}

transfer::Prepared Courier::prepare(const Receive& receive, const shares::View& source,
                                    route::SmLimit senders) const {
  const Posting& posting = receive.posting();
  const auto bytes = static_cast<std::uint64_t>(source.selection().nbytes());
  const std::optional<shares::View> part =
      bytes < posting.bytes() ? std::optional(posting.view->bytes(0, bytes)) : std::nullopt;
  const transfer::Pair pair{.dst = part ? &*part : posting.view.get(), .src = &source, .as_bytes = true};
  return services_.engine.prepare({&pair, 1}).within(std::min(senders, posting.sms));
}

shares::Opener::Result Courier::known_outbox(const peers::SharedPeer& owner, std::uint64_t share) {
  const std::lock_guard lock(mutex_);
  const auto found = outboxes_.find(share);
  return found != outboxes_.end() && found->second.share->peer == owner ? found->second.share : nullptr;
}

std::shared_ptr<const HeldOutbox> Courier::hold_outbox(const peers::Peer& owner, std::uint64_t share) {
  const std::lock_guard lock(mutex_);
  const auto found = outboxes_.find(share);
  if (found == outboxes_.end()) return nullptr;
  KnownOutbox& known = found->second;
  if (known.share->peer.get() != &owner || !known.mapped || known.share->is_known_revoked()) return nullptr;
  std::shared_ptr<const HeldOutbox> held = known.held.lock();
  try {
    if (!held) known.held = held = std::make_shared<HeldOutbox>(*known.mapped);
  } catch (const Error&) {
    return nullptr;  // The long way finds the cause too.
  }
  return held;
}

void Courier::remember_outbox(KnownOutbox outbox) {
  constexpr std::size_t most_remembered = 64;
  const std::lock_guard lock(mutex_);
  std::swap(outboxes_[outbox.share->id], outbox);
  if (outboxes_.size() > most_remembered) outboxes_.erase(outboxes_.begin());
}

void Courier::forget_outboxes() {
  const std::lock_guard lock(mutex_);
  outboxes_.clear();
}

}  // namespace peerlane::messaging
