#pragma once

#include <cstdint>
#include <random>
#include <thread>

#include "peerlane/options.hpp"

namespace peerlane::test::chaos {

/// One thread's random choices.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t seed() { return engine_(); }
  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(engine_() % limit); }
  bool one_in(std::int64_t cases) { return below(cases) == 0; }

  Seconds between(Seconds least, Seconds most) {
    return Seconds(std::uniform_real_distribution(least.count(), most.count())(engine_));
  }
  void sleep_up_to(Seconds most) { std::this_thread::sleep_for(between({}, most)); }

  template <class Choices>
  auto pick(const Choices& choices) {
    return choices[below(std::ssize(choices))];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace peerlane::test::chaos
