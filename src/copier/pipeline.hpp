#pragma once

// Moves a range of an operand through staging buffers, slice by slice. For GPU memory these are pinned, and
// the GPU packs or unpacks one slice while the caller handles the other.
//
// A handler returns false to end early. Either way, the operand is not touched once these return. `peer`
// stands for whoever the handler waits for, so that a slow one does not get all the staging.

#include <functional>

#include "copier/operand.hpp"

namespace peerlane::copier {

using Stop = std::function<bool()>;
using SliceHandler = std::function<bool(std::span<std::byte> slice, std::uint64_t position)>;

/// Packs slices of `src`, and hands each to `drain`, in order.
void pack_slices(const Operand& src, layout::Range range, const Stop& stop, const SliceHandler& drain,
                 const void* peer = nullptr);

/// Has `fill` supply each slice, in order, and unpacks them into `dst`.
void unpack_slices(const Operand& dst, layout::Range range, const Stop& stop, const SliceHandler& fill,
                   const void* peer = nullptr);

/// From one GPU's memory to another's, through a buffer on the `relay` GPU or else in pinned memory. The
/// source's GPU fills one slice while the destination's drains the other.
void forward_slices(const Operand& dst, const Operand& src, layout::Range range, std::optional<int> relay,
                    const Stop& stop);

}  // namespace peerlane::copier
