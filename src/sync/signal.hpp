#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>

#include "memory/cell_pool.hpp"
#include "sync/counter.hpp"
#include "sync/work.hpp"

namespace peerlane::sync {

/// A counter that threads raise, and that threads, transfers and kernels wait for.
class Signal {
 public:
  /// What a kernel reads.
  struct Words {
    Counter value;
    Counter broken;
  };

  Signal() = default;
  Signal(const Signal&) = delete;
  Signal& operator=(const Signal&) = delete;
  /// Fails those who wait, since nobody is left to raise it.
  ~Signal();

  std::uint64_t value() const { return words_.value.value(); }
  void add(std::uint64_t count);

  /// 1, then 2, and so on.
  std::uint64_t next_turn() { return ++turns_; }

  /// False at the deadline. Throws if it is broken.
  bool wait(std::uint64_t value, os::Deadline deadline);

  /// Holds `work` until the value is reached, or fails it.
  void hold_until(std::uint64_t value, SharedWork work);
  /// Lets go of the work that should stop.
  void sweep();

  /// Fails every wait for more than it has reached, until `mend`.
  void break_off(const os::Failure& failure);
  void mend();

  /// Lets GPUs read the words from now on.
  const Words& pin(int gpu);

 private:
  using Waiters = std::multimap<std::uint64_t, SharedWork>;

  memory::Cell cell_;
  Words& words_ = *new (cell_.data()) Words;
  std::atomic<std::uint64_t> turns_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  Waiters waiters_;
  std::optional<os::Failure> broken_;
};

}  // namespace peerlane::sync
