#pragma once

#include "copier/operand.hpp"

namespace peerlane::copier {

/// Copies on the calling thread, through the cache. A large source is prefetched if that has been faster.
void copy_on_cpu(const layout::Sequence& dst, const layout::Sequence& src, Move move);

/// The same, for a chunk of a copy that may be too large to stay in the cache. Takes ordinary or
/// non-temporal stores, whichever has been faster on this machine for runs of that length.
void copy_chunk_on_cpu(const layout::Sequence& dst, const layout::Sequence& src, Move move);

}  // namespace peerlane::copier
