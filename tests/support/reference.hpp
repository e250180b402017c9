#pragma once

#include <cstdint>
#include <vector>

#include "support/bytes.hpp"
#include "support/selection.hpp"

namespace peerlane::test {

/// The naive meaning of a view: the address of each of its bytes, in row-major order. It shares no code
/// with the library, and takes valid arguments only.
struct Reference {
  Shape shape;
  DType dtype;
  Indices addresses;

  Reference slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const;
  Reference select(int axis, std::int64_t index) const;
  Reference take(int axis, const Indices& indices) const;
  Reference permute(const std::vector<int>& axes) const;
  Reference reshape(Shape new_shape) const;
  Reference view(DType new_dtype) const;
  Reference pieces(const Indices& offsets, const Indices& lengths) const;

  std::int64_t nbytes() const { return std::ssize(addresses); }
  bool is_contiguous() const;
  bool repeats() const;
  bool overlaps(const Reference& other) const;

  Bytes gather(const Bytes& memory) const;
  void scatter(const Bytes& values, Bytes& memory) const;
};

Reference reference_of(const Selection& selection);

std::int64_t element_count(std::span<const std::int64_t> shape);

}  // namespace peerlane::test
