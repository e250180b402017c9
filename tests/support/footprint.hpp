#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace peerlane::test {

std::int64_t open_descriptors();

/// What this process holds, of all that a peer can make it take. GPU memory shows only on the simulated
/// driver.
class Footprint {
 public:
  /// Idle threads stay for a while, so they count only where every context has been closed since.
  enum class Threads { ignored, counted };

  explicit Footprint(Threads threads = Threads::ignored);

  /// Whether the process soon holds no more than it did. `meanwhile` runs before each look.
  testing::AssertionResult is_regained(const std::function<void()>& meanwhile = [] {}) const;

 private:
  /// Empty if there is none.
  std::string growth() const;

  Threads threads_;
  std::map<std::string, std::int64_t> counts_;
};

}  // namespace peerlane::test
