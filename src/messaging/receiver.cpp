#include "messaging/receiver.hpp"

#include <algorithm>

#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"

namespace peerlane::messaging {
namespace {

using Kind = wire::Envelope::Kind;

/// Well beyond the window, which a sender passes by one envelope for each receive that is cancelled while it
/// stalls.
constexpr std::int64_t max_unreceived_cost = 128 * wire::Envelope::window;

EnvelopeView view_of(const wire::Envelope& envelope) {
  return {envelope.serial, envelope.tag, envelope.kind, envelope.body};
}

/// Nothing if it is malformed either, which an ordinary receive then finds.
std::optional<wire::Parcel> parcel_in(const EnvelopeView& envelope) {
  if (envelope.kind != Kind::parcel || envelope.body.size() > wire::Envelope::max_body_bytes)
    return std::nullopt;
  try {
    return wire::decode<wire::Parcel>(envelope.body);
  } catch (const Error&) {
    return std::nullopt;
  }
}

template <class T>
std::optional<T> take_first(std::multimap<std::int64_t, T>& queue, std::int64_t tag) {
  const auto first = queue.lower_bound(tag);
  if (first == queue.end() || first->first != tag) return std::nullopt;
  return std::move(queue.extract(first).mapped());
}

/// The quick way, which needs no transfer of its own.
bool copy_in_place(Receive& receive, const EnvelopeView& envelope) {
  if (!receive.is_ready || envelope.kind != Kind::letter) return false;
  const std::optional<std::span<char>> buffer = in_place(*receive.posting().view);
  if (!buffer || buffer->size() < envelope.body.size()) return false;
  envelope.body.copy(buffer->data(), envelope.body.size());
  receive.status()->describe(letter_summary(*receive.posting().peer, envelope.body.size()));
  return true;
}

}  // namespace

/// Holds the lock, takes in what the ring has before and after, and then delivers what was matched.
class Receiver::Turn {
 public:
  enum class By { caller, control_thread };

  Turn(Receiver& receiver, By by, std::optional<std::int64_t> claimed = {})
      : receiver_(receiver), by_(by), lock_(receiver.mutex_) {
    if (receiver_.slip_ != nullptr) receiver_.promote_slip();
    receiver_.drain_ring(*this, claimed);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  ~Turn() {
    receiver_.set_wake(*this, by_ == By::control_thread);
    lock_.unlock();
    for (Match& match : matches_) os::run_logged([&] { hand_over(std::move(match)); });
  }

  void deliver(SharedReceive receive, Arrival arrival) {
    matches_.push_back({std::move(receive), std::move(arrival)});
  }
  void drop(SharedReceive receive) { matches_.push_back({std::move(receive), std::nullopt}); }

 private:
  struct Match {
    SharedReceive receive;
    std::optional<Arrival> arrival;
  };

  void hand_over(Match match) {
    if (!match.arrival && !match.receive->posting().view->device().is_cuda()) return;
    Receive* const undelivered = match.arrival ? match.receive.get() : nullptr;
    if (undelivered != nullptr) undelivered->take_on(*match.arrival);
    auto finish = [courier = receiver_.courier_, match = std::move(match)]() mutable {
      if (match.arrival) courier->deliver(match.receive, std::move(*match.arrival));
    };
    if (by_ == By::caller) return finish();
    receiver_.threads_.submit(std::move(finish), [undelivered](const os::Failure& cause) {
      if (undelivered != nullptr) undelivered->fail(cause);
    });
  }

  Receiver& receiver_;
  By by_;
  std::vector<Match> matches_;
  std::unique_lock<std::mutex> lock_;
};

std::optional<Receiver::Claim> Receiver::claim(std::int64_t tag, const Accept& accept) {
  const Turn turn(*this, Turn::By::caller, tag);
  if (!inbound_.ring) return std::nullopt;
  const auto kept = unreceived_.lower_bound(tag);
  const bool is_kept = kept != unreceived_.end() && kept->first == tag;
  if (is_kept ? kept->second.ring != inbound_.ring : posted_.contains(tag)) return std::nullopt;
  const auto envelope = is_kept ? view_of(kept->second.envelope) : inbound_.ring->peek(inbound_.next_serial);
  const std::optional<wire::Parcel> parcel =
      envelope && envelope->tag == tag ? parcel_in(*envelope) : std::nullopt;
  transfer::SharedStatus status = parcel ? accept(*parcel, *inbound_.peer) : nullptr;
  if (!status) return std::nullopt;

  const os::OrderedByPeer after_its_send{};
  note_match(status, *envelope);
  if (is_kept) {
    unreceived_cost_ -= wire::Envelope::cost(envelope->body.size());
    unreceived_.erase(kept);
  } else {
    use_spare_wish(tag);
    ++inbound_.next_serial;
    inbound_.ring->pop(*envelope);
  }
  return Claim{*parcel, envelope->serial, inbound_.ring, std::move(status)};
}

bool Receiver::receive_if_there(const SharedReceive& receive, const cuda::CallerStream& stream) {
  std::optional<Arrival> arrival;
  {
    const Turn turn(*this, Turn::By::caller);
    arrival = take_unreceived(*receive);
  }
  if (!arrival) return false;
  receive->take_on(*arrival);
  courier_->deliver(receive, std::move(*arrival), &stream);
  return true;
}

void Receiver::sweep_on_stop(transfer::Status& status) {
  status.on_stop([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->sweep();
  });
}

void Receiver::post(SharedReceive receive) {
  sweep_on_stop(*receive->status());
  Turn turn(*this, Turn::By::caller);
  const Posting& posting = receive->posting();
  if (receive->fail_if_stopped()) return turn.drop(std::move(receive));
  if (std::optional<Arrival> arrival = take_unreceived(*receive)) {
    if (copy_in_place(*receive, view_of(arrival->envelope))) return turn.drop(std::move(receive));
    return turn.deliver(std::move(receive), std::move(*arrival));
  }
  if (posting.peer->is_lost()) {
    receive->fail(posting.peer->loss());
    return turn.drop(std::move(receive));
  }
  if (inbound_.is_stalled && !use_spare_wish(posting.tag)) inbound_.peer->send(wire::Wanted{posting.tag});
  if (!receive->is_ready || posting.bytes() > wire::Envelope::max_body_bytes || !in_place(*posting.view))
    is_attentive_ = true;
  receive->note_wait(transfer::Awaited::Kind::message);
  posted_.emplace(posting.tag, std::move(receive));
}

void Receiver::sweep() {
  // The warden calls this too, and must not meet the driver.
  Turn turn(*this, Turn::By::control_thread);
  std::erase_if(posted_, [&](const auto& entry) {
    if (!entry.second->fail_if_stopped()) return false;
    if (inbound_.is_stalled) inbound_.spare_wishes.insert(entry.first);
    turn.drop(entry.second);
    return true;
  });
}

void Receiver::attend() {
  const Turn turn(*this, Turn::By::control_thread);
  is_attentive_ = true;
}

void Receiver::wait_briefly(const transfer::Status& status, os::Deadline deadline) {
  // Yielding or reading the clock takes as long as a message does, so that is left to the end of a round.
  constexpr int looks_a_round = 128;
  std::optional<os::Deadline> until;
  std::shared_ptr<EnvelopeRing> ring;
  ++pollers_;
  while (true) {
    const std::atomic<std::uint64_t>* word = nullptr;
    std::uint64_t serial = 0;
    {
      const Turn turn(*this, Turn::By::caller);
      if (posted_.empty() || !inbound_.ring) break;
      if (ring != inbound_.ring) ring = inbound_.ring;
      word = &ring->next_serial();
      serial = inbound_.next_serial;
    }
    if (status.is_settled()) break;
    int looks = 0;
    for (; looks < looks_a_round && word->load(std::memory_order_relaxed) != serial; ++looks) os::pause();
    if (looks < looks_a_round) continue;
    if (!until) until = std::min(deadline, os::Clock::now() + std::chrono::microseconds(200));
    if (os::Clock::now() >= *until) break;
    std::this_thread::yield();
  }
  --pollers_;
  if (is_attentive_ || !status.is_settled()) attend();
}

void Receiver::set_wake(Turn& turn, bool was_woken) {
  using Wake = EnvelopeRing::Wake;
  if (posted_.empty() && is_attentive_) is_attentive_ = false;
  if (!inbound_.ring) return;
  const Wake now = inbound_.ring->wake();
  // Between the receives of a ping-pong it stays as it is, since each change costs the sender a cache miss.
  const Wake wanted = posted_.empty()                  ? std::min(now, Wake::for_parcels)
                      : is_attentive_ && pollers_ == 0 ? Wake::always
                                                       : Wake::for_parcels;
  if (wanted != now) inbound_.ring->set_wake(wanted);
  if (wanted > now || was_woken) drain_ring(turn);
}

bool Receiver::has_unreceived() const {
  const std::lock_guard lock(mutex_);
  return !unreceived_.empty();
}

void Receiver::on(const peers::SharedPeer& from, const wire::EnvelopeRing& ring) {
  auto mapped = std::make_shared<EnvelopeRing>(ring.attached);
  const Turn turn(*this, Turn::By::control_thread);
  hear(from);
  if (inbound_.ring) wire::throw_malformed();
  inbound_.letters = &traffic_.ledger.letters_for(*from, letter_lane(*from), transfer::Ledger::Bound::in);
  inbound_.ring = std::move(mapped);
}

void Receiver::on(const peers::SharedPeer& from, const wire::Envelope& envelope) {
  Turn turn(*this, Turn::By::control_thread);
  hear(from);
  if (envelope.serial != inbound_.next_serial || envelope.body.size() > wire::Envelope::max_body_bytes)
    wire::throw_malformed();
  arrive(view_of(envelope), turn);
}

void Receiver::on(const peers::SharedPeer&, const wire::Bell&) {
  const Turn turn(*this, Turn::By::control_thread);
}

void Receiver::on(const peers::SharedPeer& from, const wire::Stalled& stalled) {
  const Turn turn(*this, Turn::By::control_thread);
  hear(from);
  inbound_.is_stalled = stalled.is_stalled;
  inbound_.spare_wishes.clear();
  if (!stalled.is_stalled) return;
  for (const auto& [tag, receive] : posted_) from->send(wire::Wanted{tag});
}

void Receiver::on(const peers::SharedPeer& from, const wire::Withdrawn& withdrawn) {
  const os::Failure cancelled{os::Failure::Kind::cancelled, "the matching send was cancelled, or failed"};
  transfer::SharedStatus fetching;
  {
    const Turn turn(*this, Turn::By::control_thread);
    hear(from);
    for (auto [entry, end] = unreceived_.equal_range(withdrawn.tag); entry != end; ++entry) {
      const Arrival& arrival = entry->second;
      if (arrival.envelope.serial != withdrawn.serial || arrival.from.lock() != from) continue;
      repay(arrival.envelope.body.size());
      unreceived_cost_ -= wire::Envelope::cost(arrival.envelope.body.size());
      unreceived_.erase(entry);
      return from->send(wire::Taken{withdrawn.serial, letter_lane(*from), cancelled});
    }
    fetching = inbound_.fetching.take(withdrawn.serial);
  }
  if (fetching) fetching->stop(cancelled);
}

void Receiver::on_loss(const peers::SharedPeer& peer, bool was_last_connection) {
  Turn turn(*this, Turn::By::control_thread);
  if (peer != inbound_.peer && !was_last_connection) return;
  for (auto& [tag, receive] : std::exchange(posted_, {})) {
    receive->fail(peer->loss());
    turn.drop(std::move(receive));
  }
  inbound_ = {};
  courier_->forget_outboxes();
}

void Receiver::hear(const peers::SharedPeer& from) {
  if (inbound_.peer && inbound_.peer != from) throw Error("one context sends messages on two connections");
  inbound_.peer = from;
  from->has_written = true;
}

void Receiver::drain_ring(Turn& turn, std::optional<std::int64_t> claimed) {
  if (!inbound_.ring) return;
  try {
    while (const std::optional<EnvelopeView> envelope = inbound_.ring->peek(inbound_.next_serial)) {
      if (envelope->body.size() > wire::Envelope::max_body_bytes) wire::throw_malformed();
      if (envelope->tag == claimed && !posted_.contains(envelope->tag)) return;
      arrive(*envelope, turn);
      inbound_.ring->pop(*envelope);
    }
  } catch (const std::exception& error) {
    inbound_.peer->drop(error.what());
  }
}

void Receiver::arrive(const EnvelopeView& envelope, Turn& turn) {
  const os::OrderedByPeer after_its_send{};
  ++inbound_.next_serial;
  std::optional<SharedReceive> receive = take_first(posted_, envelope.tag);
  if (!receive) return hold_unreceived(envelope);
  note_match((*receive)->status(), envelope);
  copy_in_place(**receive, envelope) ? turn.drop(std::move(*receive))
                                     : turn.deliver(std::move(*receive), keep(envelope));
}

bool Receiver::use_spare_wish(std::int64_t tag) { return !inbound_.spare_wishes.extract(tag).empty(); }

void Receiver::hold_unreceived(const EnvelopeView& envelope) {
  if (unreceived_cost_ > max_unreceived_cost) throw Error("it sent far more messages than it had credit for");
  use_spare_wish(envelope.tag);
  unreceived_cost_ += wire::Envelope::cost(envelope.body.size());
  unreceived_.emplace(envelope.tag, keep(envelope));
}

Arrival Receiver::keep(const EnvelopeView& envelope) const {
  return {{envelope.serial, envelope.tag, envelope.kind, std::string(envelope.body)},
          inbound_.peer,
          envelope.kind == Kind::parcel ? inbound_.ring : nullptr};
}

std::optional<Arrival> Receiver::take_unreceived(Receive& receive) {
  std::optional<Arrival> arrival = take_first(unreceived_, receive.posting().tag);
  if (arrival) unreceived_cost_ -= wire::Envelope::cost(arrival->envelope.body.size());
  if (arrival && inbound_.peer && arrival->from.lock() == inbound_.peer)
    note_match(receive.status(), view_of(arrival->envelope));
  return arrival;
}

void Receiver::note_match(const transfer::SharedStatus& receive, const EnvelopeView& envelope) {
  repay(envelope.body.size());
  if (envelope.kind == Kind::parcel) inbound_.fetching.add(envelope.serial, receive);
}

void Receiver::repay(std::size_t body_bytes) {
  inbound_.credit_owed += wire::Envelope::cost(body_bytes);
  if (inbound_.credit_owed >= wire::Envelope::window / 4)
    inbound_.peer->send(wire::Credit{static_cast<std::uint32_t>(std::exchange(inbound_.credit_owed, 0))});
}

}  // namespace peerlane::messaging
