#pragma once

// Subscripts and permutations of a layout that is not empty. Strides stay strides wherever the dims can be
// cut at the axes involved; what cannot be cut becomes one table.

#include <span>

#include "layout/effort.hpp"
#include "layout/layout.hpp"

namespace peerlane::layout {

/// An axis, as `extent` steps of `inner` bytes each, repeated `outer` times.
struct Axis {
  std::int64_t outer;
  std::int64_t extent;
  std::int64_t inner;
};

Layout slice(const Layout& layout, Axis axis, std::int64_t start, std::int64_t length, std::int64_t step,
             Effort& effort);

Layout take(const Layout& layout, Axis axis, std::span<const std::int64_t> indices, Effort& effort);

/// Fills in the list's bound and stride. Throws `Unsupported` unless the axis is one stride.
Layout take(const Layout& layout, Axis axis, LiveList list);

/// `extents` multiply to the layout's bytes, and `order` lists the old axis for each new one.
Layout permute(const Layout& layout, std::span<const std::int64_t> extents,
               std::span<const std::int64_t> order, Effort& effort);

}  // namespace peerlane::layout
