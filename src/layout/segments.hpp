#pragma once

#include <span>

#include "layout/selection.hpp"

namespace peerlane::layout {

using Address = std::uint64_t;

/// The memory of a region: for each tensor, the bytes from its lowest element to its highest.
struct Segments {
  std::vector<Address> addresses;
  std::vector<std::uint64_t> sizes;
};

inline Address address_of(std::span<const Address> segments, Offset offset) {
  return segments[offset >> segment_shift] + (offset & (segment_stride - 1));
}

struct Described {
  Segments segments;
  Selection whole;
};

/// Describes tensors of one shape and dtype, along a new leading axis if `stacked`. Throws
/// `std::invalid_argument` for any that make no sense.
Described describe(std::span<const Tensor> tensors, bool stacked);

/// Throws `std::invalid_argument` unless segments from a peer could be those of a region.
void check_segments(const Segments& segments);

/// Throws `std::invalid_argument` unless a selection from a peer is consistent and lies within `segments`,
/// which have been checked.
void check_within(const Selection& selection, const Segments& segments, Effort& effort);

}  // namespace peerlane::layout
