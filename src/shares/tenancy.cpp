#include "shares/tenancy.hpp"

#include <algorithm>

namespace peerlane::shares {
namespace {

using namespace std::chrono_literals;

/// Copies that follow each other more closely than this pay no round trip.
constexpr os::Duration linger = 250ms;
/// After this the copy goes the slow way, which can wait for its owner without holding up the caller.
constexpr os::Duration wake_patience = 1s;

}  // namespace

HeldLease Tenancy::lease(std::uint64_t share) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<sync::Turnstile>& turnstile = open_[share];
  if (!turnstile) turnstile = std::make_shared<sync::Turnstile>();
  if (ended_) turnstile->shut();
  return HeldLease(turnstile);
}

Tenancy::Claim Tenancy::claim() {
  const peers::SharedPeer owner = owner_.lock();
  std::unique_lock lock(mutex_);
  if (ended_ || !owner) return nullptr;
  Claim held = claims_;
  last_claimed_ = os::Clock::now();
  if (std::exchange(resting_, false)) {
    owner->send(wire::Wake{++wakes_asked_});
    last_wake_asked_ = last_claimed_;
    review_at(recalled_.empty() ? last_claimed_ + linger : last_claimed_);
  }
  // The control thread would be waiting for itself.
  if (std::this_thread::get_id() != control_thread_)
    changed_.wait_until(lock, last_wake_asked_ + wake_patience,
                        [&] { return wakes_granted_ == wakes_asked_ || ended_; });
  return wakes_granted_ == wakes_asked_ && !ended_ ? held : nullptr;
}

void Tenancy::on(wire::Awake awake) {
  const std::lock_guard lock(mutex_);
  wakes_granted_ = awake.serial;
  changed_.notify_all();
}

void Tenancy::on(wire::Recall recall) {
  if (recall.share == wire::Recall::all) return end();
  const std::lock_guard lock(mutex_);
  auto lease = open_.extract(recall.share);
  // This side may have failed to make sense of the share, and the owner waits all the same.
  recalled_.try_emplace(recall.share, lease ? lease.mapped() : std::make_shared<sync::Turnstile>())
      .first->second->shut();
  review_at(last_recalled_ = os::Clock::now());
}

void Tenancy::end() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(ended_, true)) return;
  for (const auto& [share, turnstile] : open_) turnstile->shut();
  recalled_.merge(open_);
  changed_.notify_all();
  review_at(last_recalled_ = os::Clock::now());
}

void Tenancy::abandon() {
  const std::lock_guard lock(mutex_);
  ended_ = resting_ = true;
  reactor_.cancel(timer_);
  changed_.notify_all();
}

bool Tenancy::is_resting() const {
  const std::lock_guard lock(mutex_);
  return resting_;
}

void Tenancy::review_at(os::Deadline when) {
  reactor_.cancel(timer_);
  timer_ = reactor_.at(when, [self = shared_from_this()] { self->review(); });
}

void Tenancy::review() {
  const peers::SharedPeer owner = owner_.lock();
  if (!owner || owner->is_lost()) return;
  const std::lock_guard lock(mutex_);
  std::erase_if(recalled_, [&](const auto& lease) {
    if (!lease.second->is_empty()) return false;
    owner->send(wire::Returned{lease.first});
    return true;
  });
  const os::Deadline now = os::Clock::now();
  if (!recalled_.empty())
    return review_at(now + std::clamp<os::Duration>((now - last_recalled_) / 8, 1ms, 50ms));
  if (resting_) return;

  const bool is_idle = claims_.use_count() == 1 && now - last_claimed_ >= linger &&
                       std::ranges::all_of(open_, [](const auto& lease) { return lease.second->is_empty(); });
  if (!is_idle && !ended_) return review_at(now + linger);
  resting_ = true;
  owner->send(wire::Rest{});
}

}  // namespace peerlane::shares
