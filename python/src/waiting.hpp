#pragma once

// Blocking calls run in short slices, with a look at Python's signals in between, so that Ctrl-C works.

#include <algorithm>
#include <chrono>
#include <limits>
#include <optional>

#include "interpreter.hpp"
#include "peerlane/options.hpp"

namespace peerlane::python {

/// A `timeout` argument, in seconds.
using TimeoutArgument = std::optional<double>;

/// Cuts a timeout into slices.
class Slices {
 public:
  explicit Slices(TimeoutArgument timeout)
      : limit_(timeout.value_or(std::numeric_limits<double>::infinity())) {
    if (!(limit_.count() >= 0)) throw nb::value_error("timeout must be None, or zero or more seconds");
    begin_slice(start_);
  }

  Seconds current() const { return current_; }

  /// Moves on from a slice that brought no result, or returns false if there is no time left. Raises what
  /// a signal handler raises.
  bool advance() {
    const auto now = Clock::now();
    // A call that gave up well before its slice ended has failed for good.
    if (now - start_ >= limit_ || now - current_start_ < current_ / 2) return false;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    begin_slice(now);
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr Seconds longest{0.1};

  void begin_slice(Clock::time_point now) {
    current_start_ = now;
    current_ = std::min<Seconds>(longest, limit_ - (now - start_));
  }

  Seconds limit_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point current_start_;
  Seconds current_{};
};

/// Repeats `attempt(time_limit)` without the GIL, for as long as it throws `NotYet` and there is time left.
template <class NotYet, class Attempt>
auto wait_interruptibly(TimeoutArgument timeout, const Attempt& attempt) {
  for (Slices slices(timeout);;) {
    try {
      return without_gil([&] { return attempt(slices.current()); });
    } catch (const NotYet&) {
      if (!slices.advance()) throw;
    }
  }
}

}  // namespace peerlane::python
