#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "os/waiting.hpp"

namespace peerlane::copier {

/// Which of two ways to copy wins depends on the CPU, the run length and the load. So real chunks are timed,
/// and now and then one goes to the loser to see if that has changed. Updates may race, which only loses a
/// sample.
class Contest {
 public:
  /// Calls one of the two.
  template <class Plain, class Rival>
  void run(std::uint64_t bytes, const Plain& plain, const Rival& rival) {
    const bool by_rival = is_rivals_turn();
    const auto start = os::Clock::now();
    by_rival ? rival() : plain();
    const os::Duration elapsed = os::Clock::now() - start;
    record(by_rival, static_cast<double>(bytes) / static_cast<double>(elapsed.count() + 1));
  }

 private:
  static constexpr unsigned opening_turns = 16;
  static constexpr unsigned challenge_every = 64;

  bool is_rivals_turn() {
    const unsigned turn = turns_.fetch_add(1, std::memory_order_relaxed);
    if (turn < opening_turns) return turn % 2 == 0;
    return (rates_[1].load(std::memory_order_relaxed) >= rates_[0].load(std::memory_order_relaxed)) !=
           (turn % challenge_every == 0);
  }

  /// Page faults and preemption only ever slow a chunk, so a slow sample counts for little.
  void record(bool by_rival, double rate) {
    std::atomic<double>& known = rates_[by_rival ? 1 : 0];
    const double before = known.load(std::memory_order_relaxed);
    known.store(before + (rate - before) * (rate > before ? 0.5 : 0.05), std::memory_order_relaxed);
  }

  std::atomic<unsigned> turns_ = 0;
  std::array<std::atomic<double>, 2> rates_{};
};

}  // namespace peerlane::copier
