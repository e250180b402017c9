#include "messaging/sender.hpp"

#include "os/log.hpp"
#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"

namespace peerlane::messaging {

using Kind = wire::Envelope::Kind;

namespace {

constexpr std::size_t max_wanted_tags = 1 << 20;

transfer::Status::Summary fetched(std::uint64_t bytes, Lane lane) {
  return {nullptr, bytes, lane, "fetched by the receiver, whose transfer has the route"};
}

}  // namespace

Sender::Sender(peers::SharedPeer peer, const Services& services)
    : peer_(std::move(peer)),
      outbox_(services.shelf, peer_->terms().session),
      ledger_(services.engine.traffic().ledger) {
  if (!has_envelope_ring(letter_lane(*peer_))) return;
  try {
    ring_ = std::make_shared<EnvelopeRing>();
  } catch (const Error& error) {
    os::log(LogLevel::warning, "messages to peer {} take a slower path, its socket: {}", peer_->name(),
            error.what());
    return;
  }
  peer_->send(wire::EnvelopeRing{ring_->fd()});
}

std::optional<Sender::LentFlag> Sender::lend_flag(int gpu) {
  if (!ring_ || !ring_->pin(gpu)) return std::nullopt;
  sync::LentIndex index = ring_->lend_flag();
  if (!index) return std::nullopt;
  return LentFlag(ring_, std::move(index), ++flags_lent_);
}

std::shared_ptr<const std::atomic<bool>> Sender::note_send_on(cuda::StreamHandle stream) {
  const std::lock_guard lock(mutex_);
  std::erase_if(sending_streams_, [](const auto& entry) { return entry.second.use_count() == 1; });
  auto& flag = sending_streams_[stream];
  if (!flag) flag = std::make_shared<std::atomic<bool>>();
  has_sending_streams_ = true;
  return flag;
}

void Sender::note_receive_on(cuda::StreamHandle stream) {
  if (!has_sending_streams_) return;
  const std::lock_guard lock(mutex_);
  if (const auto node = sending_streams_.extract(stream)) *node.mapped() = true;
  has_sending_streams_ = !sending_streams_.empty();
}

bool Sender::is_clear_for(std::int64_t tag) const {
  return credit_ > 0 && !queued_.contains(tag) && !peer_->is_lost();
}

std::optional<Lane> Sender::send_at_once(std::int64_t tag, std::string_view letter) {
  const std::lock_guard lock(mutex_);
  if (!is_clear_for(tag)) return std::nullopt;
  emit(tag, Kind::letter, letter);
  // Between machines, the lane changes as rails come and go.
  if (letters_ == nullptr || (!ring_ && letters_->lane != letter_lane(*peer_)))
    letters_ = &ledger_.letters_for(*peer_, letter_lane(*peer_), transfer::Ledger::Bound::out);
  letters_->add(letter.size());
  return letters_->lane;
}

void Sender::enlist(const SharedSend& send) {
  send->status()->on_stop([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->sweep();
  });
  const std::lock_guard lock(mutex_);
  if (peer_->is_lost()) send->fail(peer_->loss());
  if (!send->fail_if_stopped()) send->place = queued_.emplace(send->posting().tag, Queued{send});
}

void Sender::fill(Send& send, Contents contents) {
  Ended dropped_after_unlocking;
  const std::lock_guard lock(mutex_);
  if (!send.place || (*send.place)->second.contents || send.status()->has_failed()) return;
  (*send.place)->second.contents = std::move(contents);
  pump(send.posting().tag, dropped_after_unlocking);
}

void Sender::sweep() {
  Ended ended;
  const std::lock_guard lock(mutex_);
  for (auto next = queued_.begin(); next != queued_.end();) {
    const auto entry = next++;
    auto& [send, contents] = entry->second;
    if (!send || !send->fail_if_stopped()) continue;
    // A cancelled send vanishes. After any other failure, its receive would wait for ever.
    const std::optional<os::Failure> cause = send->status()->cause_to_stop();
    contents = {Kind::broken, os::printable(send->status()->failure_so_far()->message)};
    send->place.reset();
    ended.push_back(std::move(send));
    if (cause && cause->kind == os::Failure::Kind::cancelled) queued_.erase(entry);
  }
  for (const auto& [serial, send] : awaited_) {
    const bool should_end = send->status()->has_failed() || send->status()->cause_to_stop();
    if (should_end && !std::exchange(send->is_withdrawn, true))
      peer_->send(wire::Withdrawn{serial, send->posting().tag});
  }
  pump_all(ended);
}

bool Sender::has_room_for(std::int64_t tag) {
  const std::lock_guard lock(mutex_);
  return is_clear_for(tag);
}

void Sender::announce(const SharedSend& send, const wire::Parcel& parcel) {
  const std::string body = wire::encode(parcel);
  const std::lock_guard lock(mutex_);
  emit(send->posting().tag, Kind::parcel, body);
  unkept_.add(send->serial = serial_, send);
}

transfer::Status::Summary Sender::shuttle_summary(std::uint64_t bytes) const {
  return fetched(bytes, route::mapping_lane(peer_->terms().distance, peer_->terms().common_lanes(), true));
}

Sender::Ended Sender::on(const wire::Credit& credit) {
  Ended ended;
  const std::lock_guard lock(mutex_);
  credit_ = std::min(credit_ + credit.bytes, wire::Envelope::window);
  pump_all(ended);
  if (is_stalled_ && credit_ > 0) {
    is_stalled_ = false;
    wanted_.clear();
    peer_->send(wire::Stalled{false});
  }
  return ended;
}

Sender::Ended Sender::on(const wire::Wanted& wanted) {
  Ended ended;
  const std::lock_guard lock(mutex_);
  if (is_stalled_) ++wanted_[wanted.tag];
  if (wanted_.size() > max_wanted_tags) throw Error("it awaits more tags than it can have receives for");
  pump(wanted.tag, ended);
  return ended;
}

Sender::Ended Sender::on(const wire::Taken& taken) {
  const os::OrderedByPeer after_its_reads{};
  std::optional<os::Failure> failure;
  if (taken.failure) failure = {taken.failure->kind, "at the receiver: " + taken.failure->message};

  std::unique_lock lock(mutex_);
  const auto node = awaited_.extract(taken.serial);
  SharedSend send = node ? std::move(node.mapped()) : unkept_.take(taken.serial);
  if (!send) {
    lock.unlock();
    if (failure) peer_->note_failure(*failure);
    if (failure)
      os::log(LogLevel::warning, "a small message to peer {} was dropped {}", peer_->name(),
              failure->message);
    return {};
  }
  send->status()->describe(fetched(send->posting().bytes(), taken.lane));
  if (failure && !send->fail_if_stopped()) send->fail(*failure);
  send->is_answered = true;
  Ended ended;
  ended.push_back(std::move(send));
  return ended;
}

Sender::Ended Sender::on_loss() {
  Ended ended;
  {
    const std::lock_guard lock(mutex_);
    for (auto& [tag, entry] : queued_) {
      if (!entry.send) continue;
      entry.send->place.reset();
      ended.push_back(std::move(entry.send));
    }
    for (auto& [serial, send] : awaited_) ended.push_back(std::move(send));
    queued_.clear();
    awaited_.clear();
  }
  for (const SharedSend& send : ended) {
    send->fail(peer_->loss());
    send->status()->stop(peer_->loss());
  }
  return ended;
}

void Sender::pump(std::int64_t tag, Ended& ended) {
  for (auto entry = queued_.lower_bound(tag);
       entry != queued_.end() && entry->first == tag && entry->second.contents && may_send(tag);
       entry = queued_.erase(entry)) {
    auto& [send, contents] = entry->second;
    emit(tag, contents->kind, contents->body);
    if (!send) continue;
    send->place.reset();
    if (contents->kind == Kind::parcel) {
      send->serial = serial_;
      send->note_wait(transfer::Awaited::Kind::receive);
      awaited_.emplace(serial_, std::move(send));
    } else {
      ended.push_back(std::move(send));
    }
  }
}

void Sender::pump_all(Ended& ended) {
  for (auto entry = queued_.begin(); entry != queued_.end();) {
    const std::int64_t tag = entry->first;
    pump(tag, ended);
    entry = queued_.upper_bound(tag);
  }
}

bool Sender::may_send(std::int64_t tag) {
  if (peer_->is_lost()) return false;
  if (const auto wanted = wanted_.find(tag); wanted != wanted_.end()) {
    if (--wanted->second == 0) wanted_.erase(wanted);
    return true;
  }
  if (credit_ <= 0 && !std::exchange(is_stalled_, true)) peer_->send(wire::Stalled{true});
  return credit_ > 0;
}

void Sender::emit(std::int64_t tag, Kind kind, std::string_view body) {
  credit_ -= wire::Envelope::cost(body.size());
  ++serial_;
  { const os::OrderedByPeer before_its_receive{}; }
  if (!ring_ || !ring_->write({serial_, tag, kind, body}))
    return peer_->send(wire::Envelope{serial_, tag, kind, std::string(body)});
  if (ring_->should_ring_bell(kind)) peer_->send(wire::Bell{});
}

}  // namespace peerlane::messaging
