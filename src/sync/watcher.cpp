#include "sync/watcher.hpp"

#include <utility>

namespace peerlane::sync {

using namespace std::chrono_literals;

Watcher::~Watcher() { retire(); }

void Watcher::watch(std::function<bool()> ready, os::Task then, Pace pace) {
  const std::lock_guard lock(mutex_);
  if (!patrolling_) thread_.submit([this] { patrol(); });
  patrolling_ = true;
  last_added_ = os::Clock::now();
  newcomers_.emplace(++entries_made_, Entry{std::move(ready), std::move(then)});
  ++watching_;
  if (pace == Pace::relaxed) return;
  if (std::exchange(eager_until_, last_added_ + 2ms) > last_added_) return;
  nudged_ = true;
  changed_.notify_one();
}

void Watcher::poll() {
  // Each is run as it is found, so that one pass frees a whole chain of transfers that follow each other.
  for (std::uint64_t last = 0; true; --watching_) {
    std::unique_lock lock(polling_, std::try_to_lock);
    if (!lock) return;
    if (entries_.size() < watching_) {
      const std::lock_guard adding(mutex_);
      entries_.merge(newcomers_);
    }
    const auto found = std::find_if(entries_.upper_bound(last), entries_.end(),
                                    [](const auto& entry) { return entry.second.ready(); });
    if (found == entries_.end()) return;
    const auto ready = entries_.extract(found);
    lock.unlock();
    last = ready.key();
    os::run_logged(ready.mapped().then);
  }
}

void Watcher::nudge() {
  const std::lock_guard lock(mutex_);
  nudged_ = true;
  changed_.notify_one();
}

void Watcher::retire() { thread_.retire(); }

void Watcher::patrol() {
  // Staying a little longer spares a run of transfers the cost of waking this thread for each.
  constexpr auto linger = 2ms;
  while (true) {
    {
      std::unique_lock lock(mutex_);
      const os::Duration quiet = os::Clock::now() - last_added_;
      if (watching_ == 0 && quiet > linger) {
        patrolling_ = false;
        return;
      }
      if (last_added_ + quiet < eager_until_) {
        lock.unlock();
        std::this_thread::yield();
      } else {
        changed_.wait_for(lock, std::clamp<os::Duration>(quiet / 128, 50us, 500us),
                          [&] { return std::exchange(nudged_, false); });
      }
    }
    poll();
  }
}

}  // namespace peerlane::sync
