#pragma once

#include <list>
#include <memory>

#include "os/thread_pool.hpp"

namespace peerlane::shares {

/// Holds a bounded number of things, each until it has been idle for a while. They are let go with no lock
/// held. It has a thread, asleep, only while it holds any.
template <class Key, class Value>
class IdleCache {
 public:
  IdleCache(std::size_t capacity, os::Duration idle_life) : capacity_(capacity), idle_life_(idle_life) {}
  IdleCache(const IdleCache&) = delete;
  IdleCache& operator=(const IdleCache&) = delete;
  ~IdleCache() {
    drop_if([](const Key&, const Value&) { return true; });
  }

  /// Renews the entry under `key`, or adds what `make` gives. The one that has been idle longest makes room.
  template <class Make>
  void keep(const Key& key, Make&& make) {
    Entries dropped_after_unlocking;
    const std::lock_guard lock(mutex_);
    if (!is_swept_) sweeper_.submit([this] { sweep(); });
    is_swept_ = true;
    const auto found = std::ranges::find(entries_, key, &Entry::key);
    if (found == entries_.end()) {
      entries_.push_back({key, make(), {}});
    } else {
      entries_.splice(entries_.end(), entries_, found);
    }
    entries_.back().expiry = os::Clock::now() + idle_life_;
    if (entries_.size() > capacity_) move_to(dropped_after_unlocking, entries_.begin());
  }

  template <class Unwanted>
  void drop_if(Unwanted&& unwanted) {
    Entries dropped_after_unlocking;
    const std::lock_guard lock(mutex_);
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const auto judged = entry++;
      if (unwanted(judged->key, *judged->value)) move_to(dropped_after_unlocking, judged);
    }
    if (entries_.empty()) emptied_.notify_one();
  }

 private:
  struct Entry {
    Key key;
    std::shared_ptr<Value> value;
    os::Deadline expiry;
  };
  using Entries = std::list<Entry>;

  void move_to(Entries& dropped, typename Entries::iterator entry) {
    dropped.splice(dropped.end(), entries_, entry);
  }

  void sweep() {
    std::unique_lock lock(mutex_);
    while (!entries_.empty()) {
      if (const os::Deadline expiry = entries_.front().expiry; os::Clock::now() < expiry) {
        emptied_.wait_until(lock, expiry);
        continue;
      }
      Entries expired;
      move_to(expired, entries_.begin());
      lock.unlock();
      expired.clear();
      lock.lock();
    }
    is_swept_ = false;
  }

  std::size_t capacity_;
  os::Duration idle_life_;
  std::mutex mutex_;
  std::condition_variable emptied_;
  Entries entries_;  ///< The next to expire is first.
  bool is_swept_ = false;
  os::ThreadPool sweeper_{"peerlane-idle", 1};  // Last, so that its thread ends first.
};

}  // namespace peerlane::shares
