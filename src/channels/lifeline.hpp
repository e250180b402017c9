#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "sync/outcome.hpp"

namespace peerlane::channels {

/// How other threads reach the thread that runs an end. It keeps nothing else alive.
class Lifeline {
 public:
  /// Cuts the thread's next or present `doze` short.
  void wake();
  void doze(os::Duration at_most);

  void ask_to_close();
  bool should_close() const { return should_close_; }

  void mark_closed() { closed_.settle(); }
  bool await_closed(os::Deadline deadline) const { return closed_.wait(deadline); }
  bool is_closed() const { return closed_.is_settled(); }

 private:
  std::mutex mutex_;
  std::condition_variable woken_;
  bool is_woken_ = false;
  std::atomic<bool> should_close_ = false;
  sync::Outcome closed_;
};

/// The ends of a context, so that closing it closes them.
class Lifelines {
 public:
  /// Throws once `close_all` has been called.
  void add(std::shared_ptr<Lifeline> lifeline);

  /// False if some are still open at the deadline.
  bool close_all(os::Deadline deadline);

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Lifeline>> lifelines_;
  bool closed_ = false;
};

}  // namespace peerlane::channels
