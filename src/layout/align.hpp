#pragma once

#include <optional>

#include "layout/selection.hpp"

namespace peerlane::layout {

/// A permutation that lengthens the runs of two views of one shape when it is applied to both, as when both
/// are transposed or channels-last. Nothing if their runs are long already, or no such one is found.
std::optional<Step> better_axis_order(const Selection& dst, const Selection& src);

/// A `take` that makes the source's addresses rise along an axis on which both views have an index list, when
/// it is applied to both. Nothing if they rise already, or if the list is too long to repay its sorting.
std::optional<Step> better_block_order(const Selection& dst, const Selection& src);

}  // namespace peerlane::layout
