#pragma once

#include <cstddef>

namespace peerlane::copier {

using CopyBytes = void (*)(std::byte* dst, const std::byte* src, std::size_t bytes);

/// A copy by the widest non-temporal stores of this CPU, which write lines without reading them first.
/// Null where there are none.
CopyBytes streaming_copy();

/// Must follow such copies, before anybody is told that they are done.
void fence_streaming_stores();

}  // namespace peerlane::copier
