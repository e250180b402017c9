#include "sync/signal.hpp"

#include <algorithm>

namespace peerlane::sync {

static_assert(sizeof(Signal::Words) <= memory::Cell::size);

Signal::~Signal() {
  break_off({os::Failure::Kind::cancelled, "the signal was dropped, so nothing can raise it"});
}

void Signal::add(std::uint64_t count) {
  Waiters dropped_after_unlocking;
  const std::lock_guard lock(mutex_);
  const std::uint64_t sum = value() + std::min(count, ~value());
  words_.value.set(sum);
  while (!waiters_.empty() && waiters_.begin()->first <= sum)
    dropped_after_unlocking.insert(waiters_.extract(waiters_.begin()));
  changed_.notify_all();
}

bool Signal::wait(std::uint64_t value, os::Deadline deadline) {
  const auto is_over = [&] { return words_.value.reached(value) || words_.broken.reached(1); };
  os::spin_until(std::min(deadline, os::Clock::now() + std::chrono::microseconds(200)), is_over);
  std::unique_lock lock(mutex_);
  if (!os::wait_until(changed_, lock, deadline, is_over)) return false;
  if (!words_.value.reached(value)) broken_->raise();
  return true;
}

void Signal::hold_until(std::uint64_t value, SharedWork work) {
  const std::lock_guard lock(mutex_);
  if (work->should_stop() || words_.value.reached(value)) return;
  if (broken_) return work->fail(*broken_);
  waiters_.emplace(value, std::move(work));
}

void Signal::sweep() {
  Waiters dropped_after_unlocking;
  const std::lock_guard lock(mutex_);
  for (auto next = waiters_.begin(); next != waiters_.end();) {
    if (const auto waiter = next++; waiter->second->should_stop())
      dropped_after_unlocking.insert(waiters_.extract(waiter));
  }
}

void Signal::break_off(const os::Failure& failure) {
  Waiters dropped_after_unlocking;
  const std::lock_guard lock(mutex_);
  broken_ = failure;
  words_.broken.set(1);
  for (const auto& [value, work] : waiters_) work->fail(failure);
  dropped_after_unlocking.swap(waiters_);
  changed_.notify_all();
}

void Signal::mend() {
  const std::lock_guard lock(mutex_);
  broken_.reset();
  words_.broken.set(0);
}

const Signal::Words& Signal::pin(int gpu) {
  cell_.pin(gpu);
  return words_;
}

}  // namespace peerlane::sync
