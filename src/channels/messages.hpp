#pragma once

// What the two ends say to each other, as messages with reserved tags. Each end sends these three, in order.

#include <limits>

#include "wire/codec.hpp"

namespace peerlane::channels {

constexpr std::int64_t max_tag = std::int64_t{1} << 60;
constexpr std::size_t max_message_bytes = 8192;

constexpr std::int64_t hello_tag(std::int64_t tag) { return std::numeric_limits<std::int64_t>::min() + tag; }
constexpr std::int64_t end_tag(std::uint32_t end) { return hello_tag(max_tag) + 1 + end; }

struct Hello {
  /// The sender's number for its end. The other two messages have that end's tag.
  std::uint32_t end = 0;
  /// Of a bundle with the entries "memory" and "counters".
  std::string memory_token;
  std::string signal_token;
  auto fields() { return std::tie(end, memory_token, signal_token); }
};

/// The sender has opened the tokens, or never will. Neither end is used before this, so that one which is
/// soon closed cannot revoke them too early.
struct Ready {
  std::optional<os::Failure> failure;
  auto fields() { return std::tie(failure); }
};

struct Goodbye {
  /// What the sender has posted to the signal in all. It may still be on its way.
  std::uint64_t posted = 0;
  auto fields() { return std::tie(posted); }
};

}  // namespace peerlane::channels
