#include "sync/watcher.hpp"

namespace peerlane::sync {

using namespace std::chrono_literals;

Watcher::~Watcher() { retire(); }

void Watcher::watch(std::function<bool()> ready, os::Task then) {
  const std::lock_guard lock(mutex_);
  if (!patrolling_) thread_.submit([this] { patrol(); });
  patrolling_ = true;
  last_added_ = os::Clock::now();
  entries_.push_back({std::move(ready), std::move(then)});
  ++watching_;
}

void Watcher::poll() {
  std::list<Entry> ready;
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const auto current = entry++;
      if (current->ready()) ready.splice(ready.end(), entries_, current);
    }
  }
  for (; !ready.empty(); --watching_) {
    os::run_logged(ready.front().then);
    ready.pop_front();
  }
}

void Watcher::retire() { thread_.retire(); }

void Watcher::patrol() {
  // Staying a little longer spares a run of transfers the cost of waking this thread for each.
  constexpr auto linger = 2ms;
  while (true) {
    {
      std::unique_lock lock(mutex_);
      const os::Duration quiet = os::Clock::now() - last_added_;
      if (entries_.empty() && quiet > linger) {
        patrolling_ = false;
        return;
      }
      nudged_.wait_for(lock, std::clamp<os::Duration>(quiet / 128, 50us, 500us));
    }
    poll();
  }
}

}  // namespace peerlane::sync
