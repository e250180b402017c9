#include "layout/segments.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "layout/overlap.hpp"

namespace peerlane::layout {
namespace {

/// An upper bound on the magnitude of any offset, in floating point so that it cannot overflow.
double reach(std::span<const Dim> dims) {
  const auto magnitude = [](std::int64_t value) { return std::abs(static_cast<double>(value)); };
  double sum = 0;
  for (const Dim& dim : dims) {
    sum += dim.table ? std::max(magnitude(dim.table->hull.low), magnitude(dim.table->hull.high))
                     : magnitude(dim.stride) * magnitude(dim.extent - 1);
  }
  return sum;
}

/// One dim for each axis, and one for the bytes of an element.
Dims dims_of(const Tensor& tensor) {
  const std::size_t axes = tensor.shape.size();
  Dims dims(axes + 1, {static_cast<std::int64_t>(size_of(tensor.dtype)), 1});
  for (std::size_t axis = axes, row_major = dims.back().extent; axis-- > 0; row_major *= tensor.shape[axis]) {
    const Offset stride = tensor.strides.empty() ? static_cast<Offset>(row_major) : tensor.strides[axis];
    dims[axis] = {tensor.shape[axis], tensor.shape[axis] == 1 ? 0 : stride};
  }
  if (reach(dims) >= max_segment_bytes) {
    throw std::invalid_argument(
        fmt::format("a tensor spans more than the limit of {} bytes", max_segment_bytes));
  }
  return dims;
}

void check_alike(std::span<const Tensor> tensors) {
  if (tensors.empty())
    throw std::invalid_argument("an empty list of tensors has no shape; pass at least one");
  if (std::ssize(tensors) > max_segments) {
    throw std::invalid_argument(
        fmt::format("a list has {} tensors, and the limit is {}", tensors.size(), max_segments));
  }
  const auto kind_of = [](const Tensor& tensor) {
    return fmt::format("{} {}", peerlane::to_string(tensor.dtype), to_string(tensor.shape));
  };
  for (const Tensor& tensor : tensors) {
    if (tensor.shape != tensors[0].shape || tensor.dtype != tensors[0].dtype) {
      throw std::invalid_argument(fmt::format(
          "tensor {} of the list is {}, but the first is {}; for unlike tensors use a bundle (a dict)",
          &tensor - tensors.data(), kind_of(tensor), kind_of(tensors[0])));
    }
    if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size()) {
      throw std::invalid_argument(fmt::format("a tensor of shape {} has the strides {}",
                                              to_string(tensor.shape), to_string(tensor.strides)));
    }
    if (checked_nbytes(tensor.shape, tensor.dtype) > 0 && tensor.data == nullptr) {
      throw std::invalid_argument("a tensor that is not empty has a null pointer");
    }
  }
}

/// The dims on which the tensors differ, and all outside those, go into one table with the leading axis.
Layout stack(std::span<const Layout> tensors) {
  std::size_t differing = 0;
  for (const Layout& tensor : tensors) {
    for (std::size_t dim = differing; dim < tensor.dims.size(); ++dim) {
      if (tensor.dims[dim].stride != tensors[0].dims[dim].stride) differing = dim + 1;
    }
  }
  const std::int64_t each = count(std::span(tensors[0].dims).first(differing));
  check_table_size(each * std::ssize(tensors));
  std::vector<Offset> offsets;
  for (const Layout& tensor : tensors) {
    for (std::int64_t i = 0; i < each; ++i) {
      offsets.push_back(tensor.origin + offset_at(std::span(tensor.dims).first(differing), i));
    }
  }
  Layout stacked;
  stacked.append(std::move(offsets));
  std::ranges::copy(std::span(tensors[0].dims).subspan(differing), std::back_inserter(stacked.dims));
  stacked.simplify();
  return stacked;
}

void require(bool holds) {
  if (!holds) throw std::invalid_argument("a view does not fit the memory that it describes");
}

}  // namespace

Described describe(std::span<const Tensor> tensors, bool stacked) {
  check_alike(tensors);
  Described result{{}, {tensors[0].shape, tensors[0].dtype, {}}};
  if (stacked) result.whole.shape.insert(result.whole.shape.begin(), std::ssize(tensors));
  if (checked_nbytes(result.whole.shape, result.whole.dtype) == 0) return result;

  std::vector<Layout> layouts;
  for (const Tensor& tensor : tensors) {
    Dims dims = dims_of(tensor);
    const auto [low, high] = hull(dims);
    result.segments.addresses.push_back(reinterpret_cast<Address>(tensor.data) + low);
    result.segments.sizes.push_back(high - low + 1);
    layouts.push_back({std::ssize(layouts) * segment_stride - low, std::move(dims)});
  }
  result.whole.layout = stack(layouts);
  result.whole.distinct = false;
  result.whole.distinct = is_cheaply_distinct(result.whole, result.segments.addresses);
  return result;
}

void check_segments(const Segments& segments) {
  require(segments.addresses.size() == segments.sizes.size() && std::ssize(segments.sizes) <= max_segments);
  for (std::size_t i = 0; i < segments.sizes.size(); ++i)
    require(segments.sizes[i] <= max_segment_bytes && segments.sizes[i] <= ~segments.addresses[i]);
}

void check_within(const Selection& selection, const Segments& segments, Effort& effort) {
  constexpr auto limit = static_cast<double>(max_segments * segment_stride);
  const Layout& layout = selection.layout;
  const std::int64_t nbytes = checked_nbytes(selection.shape, selection.dtype);
  if (nbytes == 0) return;

  std::int64_t unaccounted = nbytes;
  for (const Dim& dim : layout.dims) {
    require(dim.extent > 1 && unaccounted % dim.extent == 0);
    unaccounted /= dim.extent;
  }
  require(reach(layout.dims) < 2 * limit && std::abs(static_cast<double>(layout.origin)) < limit);

  const auto check_range = [&](Offset low, Offset high) {
    const auto segment = static_cast<std::size_t>(low >> segment_shift);
    require(low >= 0 && segment < segments.sizes.size());
    require(static_cast<std::uint64_t>(high - (low & -segment_stride)) < segments.sizes[segment]);
  };
  if (layout.pieces) {
    require(layout.dims.empty() && std::ssize(*layout.pieces) <= max_table_entries);
    for (const auto& [offset, bytes] : *layout.pieces) {
      require(offset >= 0 && offset < max_segment_bytes && bytes > 0 && bytes <= unaccounted);
      check_range(layout.origin, layout.origin + offset + bytes - 1);
      unaccounted -= bytes;
    }
    return require(unaccounted == 0);
  }
  require(unaccounted == 1);
  const BySegment split = split_by_segment(layout, effort);
  const auto [low, high] = hull(split.pattern.dims);
  for (const Offset origin : split.origins) check_range(origin + low, origin + high);
}

}  // namespace peerlane::layout
