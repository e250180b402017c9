#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace peerlane::sync {

/// Counts those who touch some memory, and can be shut against more. Since entering and shutting change the
/// same word, whoever shuts it and then sees it empty knows that nobody is inside or will be. It works in
/// memory shared between processes; zero is open and empty.
class Turnstile {
  struct Leave {
    void operator()(Turnstile* turnstile) const { turnstile->word_.fetch_sub(1, std::memory_order_release); }
  };

 public:
  /// Leaves when it is destroyed.
  using Pass = std::unique_ptr<Turnstile, Leave>;

  /// Null if it is shut, or has been reopened for another use since `generation`.
  Pass enter(std::uint32_t generation = 0) {
    std::uint64_t word = word_.load(std::memory_order_relaxed);
    do {
      if (word >> count_bits != generation) return nullptr;
    } while (!word_.compare_exchange_weak(word, word + 1, std::memory_order_acquire));
    return Pass(this);
  }

  void shut() { word_.fetch_or(shut_flag); }
  bool is_shut(std::uint32_t generation = 0) const { return word_.load() >> count_bits != generation; }
  std::uint32_t count() const { return word_.load() & count_mask; }
  bool is_empty() const { return count() == 0; }

  /// Opens a shut and empty one, to `enter` with the returned generation only.
  std::uint32_t reopen() {
    const std::uint64_t word = ((word_.load() | count_mask) + 1) & ~shut_flag;
    word_.store(word);
    return static_cast<std::uint32_t>(word >> count_bits);
  }

 private:
  static constexpr int count_bits = 32;
  static constexpr std::uint64_t count_mask = (std::uint64_t{1} << count_bits) - 1;
  static constexpr std::uint64_t shut_flag = std::uint64_t{1} << 63;

  std::atomic<std::uint64_t> word_ = 0;
};

}  // namespace peerlane::sync
