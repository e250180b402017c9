#include "support/reference.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <unordered_set>

namespace peerlane::test {
namespace {

std::int64_t width_of(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

std::int64_t from_end_if_negative(std::int64_t index, std::int64_t extent) {
  return index < 0 ? index + extent : index;
}

Indices row_major_strides(const Shape& shape, DType dtype) {
  Indices strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(element_count(std::span(shape).subspan(axis + 1)) * width_of(dtype));
  }
  return strides;
}

/// The offset of each byte of a strided tensor.
Indices strided_offsets(const Shape& shape, DType dtype, const Indices& strides) {
  Indices offsets;
  for (std::int64_t element = 0; element < element_count(shape); ++element) {
    std::int64_t offset = 0;
    std::int64_t rest = element;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
      offset += rest % shape[axis] * strides[axis];
    }
    for (std::int64_t byte = 0; byte < width_of(dtype); ++byte) offsets.push_back(offset + byte);
  }
  return offsets;
}

}  // namespace

std::int64_t element_count(std::span<const std::int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

Reference reference_of(const Selection& selection) {
  Reference whole{selection.shape, selection.dtype, {}};
  for (const Placement& tensor : selection.tensors) {
    const Indices strides =
        tensor.strides.empty() ? row_major_strides(whole.shape, whole.dtype) : tensor.strides;
    for (const std::int64_t offset : strided_offsets(whole.shape, whole.dtype, strides)) {
      whole.addresses.push_back(tensor.address + offset);
    }
  }
  if (selection.is_list) whole.shape.insert(whole.shape.begin(), std::ssize(selection.tensors));
  return apply_steps(whole, selection.steps);
}

Reference Reference::take(int axis, const Indices& indices) const {
  const auto at = from_end_if_negative(axis, std::ssize(shape));
  const std::int64_t outer = element_count(std::span(shape).first(at));
  const std::int64_t inner = row_major_strides(shape, dtype)[at];
  Reference taken{shape, dtype, {}};
  taken.shape[at] = std::ssize(indices);
  for (std::int64_t row = 0; row < outer; ++row) {
    for (const std::int64_t index : indices) {
      const auto first = addresses.begin() + (row * shape[at] + index) * inner;
      taken.addresses.insert(taken.addresses.end(), first, first + inner);
    }
  }
  return taken;
}

Reference Reference::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  const std::int64_t extent = shape[from_end_if_negative(axis, std::ssize(shape))];
  const auto bound = [&](std::int64_t index) {
    return std::clamp<std::int64_t>(from_end_if_negative(index, extent), 0, extent);
  };
  Indices indices;
  for (std::int64_t index = bound(start); index < bound(stop); index += step) indices.push_back(index);
  return take(axis, indices);
}

Reference Reference::select(int axis, std::int64_t index) const {
  const auto at = from_end_if_negative(axis, std::ssize(shape));
  Reference selected = take(axis, {from_end_if_negative(index, shape[at])});
  selected.shape.erase(selected.shape.begin() + at);
  return selected;
}

Reference Reference::permute(const std::vector<int>& axes) const {
  const Indices old_strides = row_major_strides(shape, dtype);
  Reference permuted{{}, dtype, {}};
  Indices strides;
  for (const int axis : axes) {
    const auto at = from_end_if_negative(axis, std::ssize(shape));
    permuted.shape.push_back(shape[at]);
    strides.push_back(old_strides[at]);
  }
  for (const std::int64_t position : strided_offsets(permuted.shape, dtype, strides)) {
    permuted.addresses.push_back(addresses[position]);
  }
  return permuted;
}

Reference Reference::reshape(Shape new_shape) const {
  if (const auto unknown = std::ranges::find(new_shape, -1); unknown != new_shape.end()) {
    *unknown = element_count(shape) / -element_count(new_shape);
  }
  return {new_shape, dtype, addresses};
}

Reference Reference::view(DType new_dtype) const {
  Shape new_shape = shape;
  if (!shape.empty()) new_shape.back() = shape.back() * width_of(dtype) / width_of(new_dtype);
  return {new_shape, new_dtype, addresses};
}

Reference Reference::pieces(const Indices& offsets, const Indices& lengths) const {
  Indices joined;
  for (std::size_t piece = 0; piece < offsets.size(); ++piece) {
    const auto first = addresses.begin() + offsets[piece];
    joined.insert(joined.end(), first, first + lengths[piece]);
  }
  return {{std::ssize(joined)}, DType::uint8, joined};
}

bool Reference::is_contiguous() const {
  return std::ranges::adjacent_find(addresses, [](auto a, auto b) { return b != a + 1; }) == addresses.end();
}

bool Reference::repeats() const {
  return std::unordered_set(addresses.begin(), addresses.end()).size() != addresses.size();
}

bool Reference::overlaps(const Reference& other) const {
  const std::unordered_set own(addresses.begin(), addresses.end());
  return std::ranges::any_of(other.addresses, [&](std::int64_t address) { return own.contains(address); });
}

Bytes Reference::gather(const Bytes& memory) const {
  Bytes values(addresses.size());
  std::ranges::transform(addresses, values.begin(), [&](std::int64_t address) { return memory.at(address); });
  return values;
}

void Reference::scatter(const Bytes& values, Bytes& memory) const {
  for (std::size_t at = 0; at < addresses.size(); ++at) memory.at(addresses[at]) = values.at(at);
}

}  // namespace peerlane::test
