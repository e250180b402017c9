#pragma once

#include "peerlane/options.hpp"

namespace peerlane::detail {

/// Sets every field, from the environment or by default. Throws `std::invalid_argument` for a bad value.
Options resolve(Options options);

}  // namespace peerlane::detail
