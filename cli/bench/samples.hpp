#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

#include "peerlane/options.hpp"

namespace peerlane::cli {

template <typename Work>
Seconds time_of(Work&& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::steady_clock::now() - start;
}

/// The times of the repetitions, in the order taken. There is at least one.
struct Samples {
  std::vector<Seconds> times;

  Seconds quantile(double fraction) const {
    std::vector<Seconds> sorted = times;
    std::ranges::sort(sorted);
    const double position = fraction * static_cast<double>(sorted.size() - 1);
    const auto below = static_cast<std::size_t>(position);
    const Seconds above = sorted[std::min(below + 1, sorted.size() - 1)];
    return Seconds(std::lerp(sorted[below].count(), above.count(), position - std::floor(position)));
  }

  Seconds median() const { return quantile(0.5); }

  /// Half the distance between the quartiles, as a fraction of the median.
  double spread() const { return (quantile(0.75) - quantile(0.25)) / 2 / median(); }
};

}  // namespace peerlane::cli
