#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "shares/view.hpp"

namespace peerlane::transfer {

struct Pair {
  const shares::View* dst;
  const shares::View* src;
  /// Its name in a bundle, if it is from one.
  const std::string* name = nullptr;
  /// Matches bytes in row-major order, of which both have as many, whatever the shapes and dtypes.
  bool as_bytes = false;
};

/// Throws for any pair that cannot be copied, or whose destination meets a source or another destination.
/// Gives the pairs back without the repeats of tied weights.
std::vector<Pair> check_pairs(std::span<const Pair> pairs);

}  // namespace peerlane::transfer
