#pragma once

#include <optional>
#include <span>

#include "layout/segments.hpp"

namespace peerlane::layout {

/// A view that a transfer reads or writes. It is not empty.
struct Access {
  const Selection* selection;
  std::span<const Address> segments;
  bool writes;
};

/// Two accesses, by index, that share a byte which the first writes. They may be one and the same.
struct Overlap {
  std::size_t writer;
  std::size_t other;
};

/// Exact, for accesses within one address space. Bounds and strides settle the usual cases; only views that
/// interleave are compared run by run.
std::optional<Overlap> find_overlap(std::span<const Access> accesses);

/// True if the view selects no byte twice, and that can be shown with little work.
bool is_cheaply_distinct(const Selection& selection, std::span<const Address> segments);

/// True if both select the same bytes in the same order, as tied weights do.
bool same_bytes(const Access& a, const Access& b);

/// The address of the first byte.
Address first_address(const Access& access);

}  // namespace peerlane::layout
