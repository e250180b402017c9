#pragma once

#include <cstdint>
#include <vector>

#include "interpreter.hpp"
#include "peerlane/view.hpp"

namespace peerlane::python {

/// `view[key]`: integers, slices, `...` and at most one index list. Axes stay in place.
View subscript(const View& view, nb::handle key);

/// The entries of a sequence of integers or of a 1-d integer array of any framework, or a single integer.
std::vector<std::int64_t> to_integers(nb::handle value);

}  // namespace peerlane::python
