#pragma once

#include <functional>
#include <memory>

#include "layout/sequence.hpp"
#include "os/failure.hpp"
#include "os/thread_pool.hpp"
#include "route/route.hpp"

namespace peerlane::sync {

/// A transfer, as those who move its bytes see it. Each holds a reference for as long as it may touch the
/// memory, and the transfer is done when the last lets go. So never let go under a lock.
class Work {
 public:
  Work() = default;
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  virtual ~Work() = default;

  /// True once it has failed, for whatever cause. Asked between steps.
  virtual bool should_stop() = 0;

  /// The first failure counts.
  virtual void fail(os::Failure failure) = 0;

  /// Adds to its route. A fallback fails it if its context is strict.
  virtual void remark(const route::Remark& remark) = 0;
  /// So many more bytes have landed.
  virtual void advance(std::uint64_t /*bytes*/) {}

  /// Runs `step` unless the work has stopped, and fails the work with what it throws.
  template <class Step>
  void attempt(Step&& step) {
    try {
      if (!should_stop()) step();
    } catch (...) {
      fail(os::Failure::current());
    }
  }
};

using SharedWork = std::shared_ptr<Work>;

/// The same work, which also holds `held`, and lets go of that first.
SharedWork holding(SharedWork work, std::shared_ptr<void> held);

/// Runs `body` on each chunk of `range`, on as many of the pool's threads as there are chunks for.
/// Transfers that share the pool take turns chunk by chunk.
void spread(os::ThreadPool& pool, const SharedWork& work, layout::Range range, std::uint64_t wanted_chunk,
            std::function<void(layout::Range)> body);

}  // namespace peerlane::sync
