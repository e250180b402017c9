#pragma once

#include <cstddef>
#include <memory>

namespace peerlane::cli {

/// GPU memory laid out as by PyTorch's `expandable_segments:True`: allocations follow each other in one range
/// of addresses, which is backed by exportable chunks of 20 MiB and takes no notice of their edges. The
/// chunks are freed once no allocation is left.
std::shared_ptr<void> allocate_expandable(int gpu, std::size_t bytes);

}  // namespace peerlane::cli
