#pragma once

#include <map>
#include <memory>
#include <string>

#include "sync/outcome.hpp"

namespace peerlane::sync {

/// A result that another thread supplies. `value` is set before the outcome settles.
template <class T>
struct Promise : Outcome {
  T value{};

  /// Settles with what `produce` returns or throws.
  template <class Produce>
  void keep(Produce&& produce) {
    try {
      value = produce();
      settle();
    } catch (...) {
      settle(os::Failure::current());
    }
  }
};

/// Requests that outlive a time limit, so that repeating a call polls rather than starts again.
template <class T>
class Requests {
 public:
  using Pending = std::shared_ptr<Promise<T>>;

  /// Joins the request under `key`, or begins one by `start(pending)`. Gives its value, throws its failure,
  /// or gives nothing at the deadline.
  template <class Start>
  std::optional<T> await(const std::string& key, os::Deadline deadline, Start&& start) {
    const auto [pending, is_new] = join(key);
    try {
      if (is_new) start(pending);
    } catch (...) {
      pending->settle(os::Failure::current());
    }
    if (!pending->wait(deadline)) return std::nullopt;
    {
      const std::lock_guard lock(mutex_);
      const auto found = requests_.find(key);
      if (found != requests_.end() && found->second.pending == pending) requests_.erase(found);
    }
    if (pending->failure()) pending->failure()->raise();
    return pending->value;
  }

  /// For a caller who has got the result another way.
  void forget(const std::string& key) {
    const std::lock_guard lock(mutex_);
    requests_.erase(key);
  }

 private:
  struct Request {
    Pending pending;
    os::Deadline last_asked;
  };

  std::pair<Pending, bool> join(const std::string& key) {
    constexpr std::chrono::seconds abandoned_after{30};
    const auto now = os::Clock::now();
    const std::lock_guard lock(mutex_);
    if (now >= next_sweep_) {
      next_sweep_ = now + abandoned_after;
      std::erase_if(requests_, [&](const auto& entry) {
        return entry.second.pending->is_settled() && now - entry.second.last_asked > abandoned_after;
      });
    }
    Request& request = requests_[key];
    const bool is_new = !request.pending;
    if (is_new) request.pending = std::make_shared<Promise<T>>();
    request.last_asked = now;
    return {request.pending, is_new};
  }

  std::mutex mutex_;
  std::map<std::string, Request> requests_;
  os::Deadline next_sweep_;
};

}  // namespace peerlane::sync
