#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <optional>

namespace peerlane::route {

/// The most SMs that one kernel of a transfer may take. The stricter of two limits is the lesser.
struct SmLimit {
  std::uint16_t most = std::numeric_limits<std::uint16_t>::max();

  /// Of a caller's `max_sms`. Throws `std::invalid_argument`.
  static SmLimit of(std::optional<int> max_sms);

  bool is_set() const { return *this != SmLimit(); }
  bool allows_kernel() const { return most > 0; }

  friend auto operator<=>(SmLimit, SmLimit) = default;
};

inline constexpr SmLimit no_sms{0};

}  // namespace peerlane::route
