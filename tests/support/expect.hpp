#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <exception>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <typeinfo>
#include <vector>

#include "peerlane/peerlane.hpp"

namespace peerlane::test {

using namespace std::chrono_literals;

/// For what must happen: so long that only a hang exceeds it.
constexpr Seconds patience = 30s;
/// For what must not happen: how long it is given the chance to.
constexpr Seconds moment = 30ms;

/// Whether `action` throws exactly the expected type, and its message has all the `words`.
testing::AssertionResult throws(const std::type_info& expected, const std::function<void()>& action,
                                const std::vector<std::string>& words);

template <class Expected>
testing::AssertionResult throws(const std::function<void()>& action,
                                const std::vector<std::string>& words = {}) {
  return throws(typeid(Expected), action, words);
}

testing::AssertionResult succeeds(const Transfer& transfer);

template <class Expected>
testing::AssertionResult fails_with(const Transfer& transfer) {
  return throws<Expected>([&] { transfer.wait(patience); });
}

/// Whether the transfer is still not done after a `moment`.
testing::AssertionResult stays_pending(const Transfer& transfer);

/// Expects one "lost" event, for `peer`, and no other.
void expect_lost(Context& context, const Peer& peer);

/// Polls until `condition` holds, or `patience` runs out.
bool eventually(const std::function<bool()>& condition);

/// Repeats a call that must not block, for as long as it throws `NotYet`.
template <class NotYet>
bool eventually_stops_throwing(const std::function<void()>& action) {
  return eventually([&] {
    try {
      action();
      return true;
    } catch (const NotYet&) {
      return false;
    }
  });
}

/// Collects the library's log for as long as it lives.
class CapturedLog {
 public:
  CapturedLog();
  CapturedLog(const CapturedLog&) = delete;
  CapturedLog& operator=(const CapturedLog&) = delete;
  ~CapturedLog();

  /// How many warnings and errors contain `part`.
  int count(std::string_view part = {}) const;
  /// All of them, one a line.
  std::string text() const;

 private:
  mutable std::mutex mutex_;
  std::vector<std::string> lines_;
};

}  // namespace peerlane::test
