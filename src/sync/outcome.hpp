#pragma once

#include <atomic>
#include <optional>

#include <vector>
#include "os/failure.hpp"
#include "os/thread_pool.hpp"
#include "os/waiting.hpp"

namespace peerlane::sync {

/// How something ends: once, well or with a failure. Any thread may wait for it.
class Outcome {
 public:
  bool is_settled() const { return settled_.load(std::memory_order_acquire); }

  /// Only once it is settled.
  const std::optional<os::Failure>& failure() const { return failure_; }

  /// Later calls change nothing.
  void settle(std::optional<os::Failure> failure = {}) {
    std::vector<os::Task> listeners;
    {
      const std::lock_guard lock(mutex_);
      if (is_settled()) return;
      failure_ = std::move(failure);
      listeners.swap(listeners_);
      settled_.store(true, std::memory_order_release);
    }
    changed_.notify_all();
    for (const os::Task& listener : listeners) os::run_logged(listener);
  }

  /// Runs `listener` on the thread that settles it, or at once.
  void then(os::Task listener) {
    if (const std::lock_guard lock(mutex_); !is_settled()) return listeners_.push_back(std::move(listener));
    listener();
  }

  /// Polls briefly, since waking from sleep takes longer than a short wait does.
  bool wait(os::Deadline deadline) const {
    const auto settled = [this] { return is_settled(); };
    if (os::spin_until(std::min(deadline, os::Clock::now() + std::chrono::microseconds(200)), settled))
      return true;
    std::unique_lock lock(mutex_);
    return os::wait_until(changed_, lock, deadline, settled);
  }

 private:
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::atomic<bool> settled_ = false;
  std::optional<os::Failure> failure_;
  std::vector<os::Task> listeners_;
};

}  // namespace peerlane::sync
