#pragma once

#include <optional>
#include <span>
#include <string>

#include "layout/effort.hpp"
#include "layout/layout.hpp"
#include "peerlane/tensor.hpp"

namespace peerlane::layout {

constexpr std::size_t max_axes = 32;

/// A view, apart from the memory that it looks at.
struct Selection {
  Shape shape;
  DType dtype = DType::uint8;
  Layout layout;
  /// True if no byte is selected twice. False only means that this was not shown cheaply.
  bool distinct = true;
  /// An entry that an index list had twice, to name in an error.
  std::optional<std::int64_t> repeated_index{};

  std::int64_t nbytes() const;
  bool has_live_list() const;
};

/// One operation on a view. A peer sends these rather than offsets, so it cannot reach past its share.
struct Step {
  /// The numbers travel on the wire: only append.
  enum class Kind : std::uint8_t {
    slice,    ///< axis, start, stop, step
    select,   ///< axis, index
    take,     ///< axis, then the indices
    permute,  ///< the axes
    reshape,  ///< the extents
    retype,   ///< the dtype
    pieces,   ///< the offsets, then as many lengths
  };

  Kind kind = Kind::reshape;
  std::vector<std::int64_t> arguments;
};

/// Throws `std::invalid_argument` or `std::out_of_range` for any step that does not fit.
Selection apply(const Selection& from, const Step& step, Effort& effort);
Selection apply(const Selection& from, const Step& step);

/// Like a `take` step.
Selection take(const Selection& from, std::int64_t axis, const LiveList& list);

/// Throws `std::invalid_argument` if there is none.
DType dtype_numbered(std::int64_t number);

/// The bytes in a tensor. Throws `std::invalid_argument` for a shape that no tensor can have.
std::int64_t checked_nbytes(const Shape& shape, DType dtype);

/// Such as "[2, 16, 128]". What is far longer than any shape is cut.
std::string to_string(std::span<const std::int64_t> shape);

}  // namespace peerlane::layout
