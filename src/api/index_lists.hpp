#pragma once

#include "api/handles.hpp"

namespace peerlane::detail {

/// The entries of an index list, once what it is ordered after has ended. Blocks.
std::vector<std::int64_t> read_list(Core& core, const shares::View& list, const std::optional<After>& after,
                                    const std::optional<CudaStream>& stream);

/// The view, with its lists on a GPU read in that way.
shares::View with_lists_read(Core& core, const shares::View& view, const std::optional<After>& after,
                             const std::optional<CudaStream>& stream);

}  // namespace peerlane::detail
