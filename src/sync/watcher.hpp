#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "os/thread_pool.hpp"

namespace peerlane::sync {

/// Polls for what cannot wake a thread, such as the end of GPU work. Its thread runs only while there is
/// something to watch. A caller who waits lends a hand through `poll`, and so hears first.
class Watcher {
 public:
  /// For a moment after an eager entry is added, the thread polls without sleeping.
  enum class Pace { relaxed, eager };

  Watcher() : Watcher("peerlane-watch") {}
  explicit Watcher(const char* name) : thread_(name, 1) {}
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

  /// Asks `ready`, which must be quick and not throw, until it is true. Then runs `then`, with no lock held.
  void watch(std::function<bool()> ready, os::Task then, Pace pace = Pace::relaxed);

  void poll();

  bool is_watching() const { return watching_.load(std::memory_order_relaxed) > 0; }

  /// Makes the thread look now, rather than at its next turn.
  void nudge();

  /// Waits until nothing is watched, and ends the thread.
  void retire();

 private:
  struct Entry {
    std::function<bool()> ready;
    os::Task then;
  };

  void patrol();

  /// A poll can block in the driver, so nothing but another poll ever needs its lock.
  std::mutex polling_;
  std::map<std::uint64_t, Entry> entries_;  ///< Oldest first.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::uint64_t, Entry> newcomers_;
  std::uint64_t entries_made_ = 0;
  bool nudged_ = false;
  std::atomic<std::size_t> watching_ = 0;
  os::Deadline last_added_;
  os::Deadline eager_until_;
  bool patrolling_ = false;
  os::ThreadPool thread_;
};

}  // namespace peerlane::sync
