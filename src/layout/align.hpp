#pragma once

#include <optional>

#include "layout/selection.hpp"

namespace peerlane::layout {

/// A permutation that lengthens the runs of two views of one shape when it is applied to both, as when both
/// are transposed or channels-last. Nothing if their runs are long already, or no such one is found.
std::optional<Step> better_axis_order(const Selection& dst, const Selection& src);

}  // namespace peerlane::layout
