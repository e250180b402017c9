#pragma once

#include <cstdint>
#include <vector>

#include "layout/sequence.hpp"

namespace peerlane::copier {

using Program = std::vector<std::uint64_t>;

/// A sequence in the form that the kernel reads; kernel_body.hpp has the format.
Program compile(const layout::Sequence& sequence);

}  // namespace peerlane::copier
