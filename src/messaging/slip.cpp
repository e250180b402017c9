// The receiver's dealings with slips.

#include "messaging/receiver.hpp"
#include "os/ordered_by_peer.hpp"

namespace peerlane::messaging {

using State = Slip::State;

bool Receiver::post(Slip& slip, std::shared_ptr<const shares::View>& view, std::span<char> buffer,
                    std::int64_t tag) {
  Passes passes = Passes::take(traffic_, *view);
  const std::lock_guard lock(mutex_);
  const auto& ring = inbound_.ring;
  // The bell is what tells of a parcel, which a slip cannot take.
  if (!ring || ring->wake() == EnvelopeRing::Wake::never || inbound_.is_stalled || inbound_.peer->is_lost())
    return false;
  if (slip_ != nullptr || !posted_.empty() || unreceived_.contains(tag)) return false;
  slip.view = std::move(view);
  slip.passes = std::move(passes);
  slip.buffer = buffer;
  slip.tag = tag;
  slip.word = {ring, &ring->next_serial()};
  slip.serial = inbound_.next_serial;
  slip.lane = inbound_.letters->lane;
  slip.state.store(State::posted, std::memory_order_relaxed);
  slip_ = &slip;
  return true;
}

State Receiver::look_for(Slip& slip, int looks) {
  for (; looks > 0 && slip.state == State::posted; --looks, os::pause()) {
    if (slip.word->load(std::memory_order_relaxed) == slip.serial) return collect(slip);
  }
  return slip.state;
}

State Receiver::collect(Slip& slip) {
  std::shared_ptr<const shares::View> dropped_after_unlocking;
  const std::lock_guard lock(mutex_);
  if (slip_ != &slip) return slip.state;
  const std::optional<EnvelopeView> letter = inbound_.ring->peek(slip.serial);
  if (!letter || letter->kind != wire::Envelope::Kind::letter || letter->tag != slip.tag ||
      letter->body.size() > slip.buffer.size()) {
    promote_slip();
    return State::promoted;
  }
  const os::OrderedByPeer after_its_send{};
  slip.bytes = letter->body.copy(slip.buffer.data(), slip.buffer.size());
  inbound_.ring->pop(*letter);
  ++inbound_.next_serial;
  inbound_.letters->add(slip.bytes);
  slip.passes = {};
  dropped_after_unlocking = std::move(slip.view);
  slip_ = nullptr;
  slip.state.store(State::delivered, std::memory_order_release);
  repay(slip.bytes);
  return State::delivered;
}

const transfer::SharedStatus& Receiver::status_of(Slip& slip) {
  const std::lock_guard lock(mutex_);
  if (slip_ == &slip) promote_slip();
  if (!slip.status) slip.status = finished_letter(slip.lane, slip.bytes);
  return slip.status;
}

void Receiver::promote_slip() {
  Slip& slip = *std::exchange(slip_, nullptr);
  slip.status = std::make_shared<transfer::Status>();
  slip.status->describe(letter_summary(slip.lane, 0));
  auto receive = std::make_shared<Receive>(
      std::move(slip.passes), Posting{inbound_.peer, std::move(slip.view), slip.tag}, slip.status, traffic_);
  receive->is_ready = true;
  receive->note_wait(transfer::Awaited::Kind::message);
  sweep_on_stop(*slip.status);
  posted_.emplace(slip.tag, std::move(receive));
  slip.state = State::promoted;
}

}  // namespace peerlane::messaging
