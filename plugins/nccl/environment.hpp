#pragma once

#include "peerlane/options.hpp"

namespace peerlane::nccl {

/// What NCCL's own variables say of the NICs, as far as peerlane's leave that open. Throws
/// `std::invalid_argument` if they name no interface.
Options options_from_environment();

}  // namespace peerlane::nccl
