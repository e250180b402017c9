#include "transfer/carrier.hpp"

#include "route/thresholds.hpp"

namespace peerlane::transfer {
namespace {

/// Between two GPUs the buffer is the owner's, so that the near GPU crosses the link, as it was tried.
Relay::Attempt agree_on_relay(Link& link, const std::optional<Carrier::RelayWish>& wish) {
  if (!wish) return {Relay::propose(link, std::nullopt).relay, {}};
  if (wish->lender) link.send_first(wire::WantBuffer{*wish->lender});
  return wish->lender ? Relay::accept(link, link.receive_first<wire::RelayBuffer>(), wish->near_gpu)
                      : Relay::propose(link, wish->near_gpu);
}

}  // namespace

Carrier::Carrier(Link link, std::uint64_t number, Lane lane, const std::optional<RelayWish>& relay)
    : link_(std::move(link)),
      number_(number),
      lane_(lane),
      round_trip_(lane == Lane::tcp ? os::round_trip_time(link_.channel().socket().fd()) : os::Duration()) {
  if (lane != Lane::cuda_ipc) return;
  Relay::Attempt attempt = agree_on_relay(link_, relay);
  relay_ = std::move(attempt.relay);
  if (!attempt.obstacle.empty())
    detour_ =
        "a link has no shared GPU buffer, so its bytes cross the host and a socket: " + attempt.obstacle;
}

bool Carrier::exchange(const Chunk& chunk) {
  if (!detour_.empty()) {
    chunk.work->remark({detour_, true});
    if (chunk.work->should_stop()) return true;
  }
  bool is_in_step = true;
  if (relay_) {
    is_in_step = exchange_through_relay(chunk);
  } else if (lane_ != Lane::rdma ||
             (chunk.range.bytes <= route::thresholds::rdma_inline_chunk && !shuns_staging(*chunk.leg))) {
    is_in_step = exchange_in_channel(chunk);
  } else if (rdma_.exchange(link_, chunk, [&](wire::Carriage carriage) { ask(chunk, carriage); })) {
    last_transfer_ = chunk.leg->serial;
  }
  if (lane_ == Lane::rdma) count_work_requests(link_);
  has_carried_ = true;
  return is_in_step;
}

void Carrier::ask(const Chunk& chunk, wire::Carriage carriage) {
  const Leg& leg = *chunk.leg;
  wire::ChunkRequest request{leg.facts.direction, leg.serial, chunk.range.from, chunk.range.bytes};
  request.sms = leg.near.sms;
  request.carriage = carriage;
  if (std::exchange(last_transfer_, 0) != leg.serial) request.targets = leg.targets;
  link_.send(request);
}

bool Carrier::exchange_in_channel(const Chunk& chunk) {
  const Leg& leg = *chunk.leg;
  sync::Work& work = *chunk.work;
  ask(chunk);
  if (leg.is_get()) {
    const copier::Stop stop = [&] { return work.should_stop(); };
    if (!link_.await(Link::Flow::in, stop)) return false;
    if (!hear_verdict(work)) return true;
    if (link_.move(Link::Flow::in, leg.near, chunk.range, stop) < chunk.range.bytes) return false;
    if (!link_.await(Link::Flow::in, stop)) return false;
  } else {
    // A put finishes its chunk even if it is cancelled, so that nothing of it lands after it is done.
    link_.move(Link::Flow::out, leg.near, chunk.range, [&] { return leg.peer->is_lost(); });
    leg.peer->throw_if_lost();
  }
  if (hear_verdict(work)) last_transfer_ = leg.serial;
  return true;
}

bool Carrier::exchange_through_relay(const Chunk& chunk) {
  const Leg& leg = *chunk.leg;
  sync::Work& work = *chunk.work;
  if (!leg.is_get()) {
    work.attempt([&] { relay_->pack(leg.near, chunk.range); });
    if (work.should_stop()) return true;
  }
  ask(chunk);
  // A put waits even if it is cancelled, so that nothing of it lands after it is done.
  if (leg.is_get() && !link_.await(Link::Flow::in, [&] { return work.should_stop(); })) return false;
  if (!hear_verdict(work)) return true;
  last_transfer_ = leg.serial;
  if (leg.is_get()) work.attempt([&] { relay_->unpack(leg.near, chunk.range); });
  return true;
}

bool Carrier::hear_verdict(sync::Work& work) {
  const auto verdict = link_.receive<wire::Verdict>();
  if (verdict.failure) work.fail(*verdict.failure);
  return !verdict.failure;
}

}  // namespace peerlane::transfer
