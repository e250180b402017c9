#include "layout/selection.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "layout/rearrange.hpp"
#include "peerlane/error.hpp"

namespace peerlane::layout {
namespace {

using Arguments = std::span<const std::int64_t>;

constexpr std::int64_t max_bytes = std::int64_t{1} << 56;

std::int64_t product(Arguments extents) {
  return std::accumulate(extents.begin(), extents.end(), std::int64_t{1}, std::multiplies());
}

std::int64_t item_bytes(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

std::size_t checked_axis(const Selection& from, std::int64_t axis) {
  const auto axes = std::ssize(from.shape);
  if (axis < -axes || axis >= axes) {
    throw std::out_of_range(
        fmt::format("there is no axis {} in a view of shape {}", axis, to_string(from.shape)));
  }
  return axis < 0 ? axis + axes : axis;
}

[[noreturn]] void throw_out_of_range(std::int64_t index, std::size_t axis, std::int64_t extent) {
  throw std::out_of_range(
      fmt::format("index {} is out of range for axis {}, of size {}", index, axis, extent));
}

/// `from` with a new extent on one axis. `rearrange` gives the layout, and is spared empty views.
template <class Rearrange>
Selection resized(const Selection& from, std::size_t axis, std::int64_t extent, Rearrange&& rearrange) {
  Selection result{from.shape, from.dtype, {}, from.distinct, from.repeated_index};
  result.shape[axis] = extent;
  if (checked_nbytes(result.shape, result.dtype) == 0) return result;
  const Arguments shape = from.shape;
  result.layout = rearrange(Axis{product(shape.first(axis)), shape[axis],
                                 product(shape.subspan(axis + 1)) * item_bytes(from.dtype)});
  return result;
}

std::optional<std::int64_t> find_repeated(Arguments indices, std::int64_t extent) {
  if (extent / 256 <= std::ssize(indices) && extent <= 8 * max_table_entries) {
    // Bytes, since neighbouring bits would wait for each other's stores.
    std::vector<std::uint8_t> seen(extent);
    for (const std::int64_t index : indices) {
      if (std::exchange(seen[index], 1) != 0) return index;
    }
    return std::nullopt;
  }
  std::vector sorted(indices.begin(), indices.end());
  std::ranges::sort(sorted);
  const auto repeated = std::ranges::adjacent_find(sorted);
  return repeated == sorted.end() ? std::nullopt : std::optional(*repeated);
}

Selection sliced(const Selection& from, std::size_t axis, std::int64_t start, std::int64_t stop,
                 std::int64_t step, Effort& effort) {
  if (step <= 0) throw std::invalid_argument(fmt::format("a slice's step must be positive, not {}", step));
  const std::int64_t extent = from.shape[axis];
  const auto bounded = [&](std::int64_t end) {
    return std::clamp<std::int64_t>(end < 0 ? end + extent : end, 0, extent);
  };
  start = bounded(start);
  stop = bounded(stop);
  const std::int64_t length = stop > start ? (stop - start - 1) / step + 1 : 0;
  return resized(from, axis, length,
                 [&](Axis cut) { return slice(from.layout, cut, start, length, step, effort); });
}

Selection selected(const Selection& from, std::size_t axis, std::int64_t index, Effort& effort) {
  const std::int64_t extent = from.shape[axis];
  if (index < -extent || index >= extent) throw_out_of_range(index, axis, extent);
  if (index < 0) index += extent;
  Selection result = sliced(from, axis, index, index + 1, 1, effort);
  result.shape.erase(result.shape.begin() + static_cast<std::ptrdiff_t>(axis));
  return result;
}

Selection taken(const Selection& from, std::size_t axis, Arguments indices, Effort& effort) {
  check_table_size(std::ssize(indices));
  const std::int64_t extent = from.shape[axis];
  for (const std::int64_t index : indices) {
    if (index >= extent) throw_out_of_range(index, axis, extent);
    if (index < 0) {
      throw std::out_of_range(
          fmt::format("an index list holds {}; negative entries are refused, since they are usually padding: "
                      "drop them first",
                      index));
    }
  }
  Selection result = resized(from, axis, std::ssize(indices),
                             [&](Axis cut) { return take(from.layout, cut, indices, effort); });
  if (const auto repeated = find_repeated(indices, extent)) {
    result.distinct = false;
    result.repeated_index = repeated;
  }
  return result;
}

Selection permuted(const Selection& from, Arguments axes, Effort& effort) {
  Selection result = from;
  result.shape.clear();
  std::vector<std::int64_t> order;
  for (const std::int64_t given : axes.first(std::min(axes.size(), max_axes + 1))) {
    order.push_back(static_cast<std::int64_t>(checked_axis(from, given)));
    result.shape.push_back(from.shape[order.back()]);
  }
  if (order.size() != from.shape.size() || find_repeated(order, std::ssize(order))) {
    throw std::invalid_argument(
        fmt::format("{} does not name each of the view's {} axes once", to_string(axes), from.shape.size()));
  }
  if (from.nbytes() == 0) return result;
  Shape extents = from.shape;
  extents.push_back(item_bytes(from.dtype));
  order.push_back(std::ssize(order));
  result.layout = permute(from.layout, extents, order, effort);
  return result;
}

Selection reshaped(const Selection& from, Arguments extents) {
  Selection result = from;
  result.shape.assign(extents.begin(), extents.end());
  if (const auto open = std::ranges::find(result.shape, -1); open != result.shape.end()) {
    *open = 1;
    const std::int64_t others = checked_nbytes(result.shape, result.dtype);
    if (others == 0) throw std::invalid_argument("an extent of -1 is ambiguous beside an extent of 0");
    *open = from.nbytes() / others;
  }
  if (checked_nbytes(result.shape, result.dtype) != from.nbytes()) {
    throw std::invalid_argument(
        fmt::format("cannot reshape a view of shape {} to {}", to_string(from.shape), to_string(extents)));
  }
  return result;
}

Selection retyped(const Selection& from, DType dtype) {
  Selection result = from;
  result.dtype = dtype;
  if (item_bytes(dtype) == item_bytes(from.dtype)) return result;
  if (from.shape.empty() || from.shape.back() * item_bytes(from.dtype) % item_bytes(dtype) != 0) {
    throw std::invalid_argument(
        fmt::format("the last axis of a {} view of shape {} holds no whole number of {}",
                    peerlane::to_string(from.dtype), to_string(from.shape), peerlane::to_string(dtype)));
  }
  result.shape.back() = from.shape.back() * item_bytes(from.dtype) / item_bytes(dtype);
  checked_nbytes(result.shape, dtype);  // An empty view's other axes now count larger elements.
  return result;
}

Selection in_pieces(const Selection& from, Arguments offsets, Arguments lengths) {
  const std::int64_t available = from.nbytes();
  if (available > 0 && (from.layout.pieces || !from.layout.outer_dims().empty())) {
    throw std::invalid_argument("pieces needs a contiguous view; take them from the whole region");
  }
  check_table_size(std::ssize(offsets));
  Selection result{{0}, DType::uint8, {from.layout.origin}, from.distinct};
  std::vector<Piece> pieces;
  for (std::size_t i = 0; i < offsets.size(); ++i) {
    if (offsets[i] < 0 || lengths[i] < 0 || lengths[i] > available - offsets[i]) {
      throw std::out_of_range(fmt::format("piece {} ({} bytes at offset {}) lies outside the view's {} bytes",
                                          i, lengths[i], offsets[i], available));
    }
    if (lengths[i] == 0) continue;
    if (!pieces.empty() && offsets[i] < pieces.back().offset + pieces.back().bytes) result.distinct = false;
    pieces.push_back({offsets[i], lengths[i]});
    result.shape[0] = checked_nbytes({result.shape[0] + lengths[i]}, DType::uint8);
  }
  if (pieces.empty()) return result;
  const auto are_apart = [](const Piece& a, const Piece& b) { return a.offset + a.bytes != b.offset; };
  if (std::ranges::adjacent_find(pieces, are_apart) == pieces.end())
    pieces = {{pieces[0].offset, result.shape[0]}};
  if (std::ranges::any_of(pieces, [&](const Piece& piece) { return piece.bytes != pieces[0].bytes; })) {
    result.layout.pieces = std::make_shared<const std::vector<Piece>>(std::move(pieces));
    return result;
  }
  std::vector<Offset> starts(pieces.size());
  std::ranges::transform(pieces, starts.begin(), &Piece::offset);
  result.layout.append(std::move(starts));
  result.layout.dims.push_back({pieces[0].bytes, 1});
  result.layout.simplify();
  return result;
}

Selection applied(const Selection& from, const Step& step, Effort& effort) {
  const Arguments given = step.arguments;
  const std::size_t half = given.size() / 2;
  using enum Step::Kind;
  if (step.kind == slice && given.size() == 4) {
    return sliced(from, checked_axis(from, given[0]), given[1], given[2], given[3], effort);
  }
  if (step.kind == select && given.size() == 2)
    return selected(from, checked_axis(from, given[0]), given[1], effort);
  if (step.kind == take && !given.empty())
    return taken(from, checked_axis(from, given[0]), given.subspan(1), effort);
  if (step.kind == permute) return permuted(from, given, effort);
  if (step.kind == reshape) return reshaped(from, given);
  if (step.kind == retype && given.size() == 1) return retyped(from, dtype_numbered(given[0]));
  if (step.kind == pieces && given.size() % 2 == 0)
    return in_pieces(from, given.first(half), given.last(half));
  throw std::invalid_argument("an operation on a view is malformed");
}

std::ptrdiff_t live_lists(const Selection& selection) {
  return std::ranges::count_if(selection.layout.dims, &Dim::is_live);
}

/// Live lists survive only where `change` carries their dims over whole.
template <class Change>
Selection keeping_live_lists(const Selection& from, std::ptrdiff_t added, Change&& change) {
  // A list of one entry belongs to no axis in particular, so it stands aside.
  Selection rest = from;
  const auto is_single = [](const Dim& dim) { return dim.extent == 1; };
  std::erase_if(rest.layout.dims, is_single);
  Selection result = change(rest);
  if (result.nbytes() == 0) return result;
  Dims& dims = result.layout.dims;
  std::ranges::copy_if(from.layout.dims, std::inserter(dims, dims.begin()), is_single);
  if (live_lists(result) == live_lists(from) + added && !result.layout.pieces) return result;
  throw Unsupported(
      "an axis that is indexed by a list on a GPU cannot be cut again; subscript the list instead");
}

}  // namespace

std::int64_t Selection::nbytes() const { return product(shape) * item_bytes(dtype); }

bool Selection::has_live_list() const { return live_lists(*this) != 0; }

Selection apply(const Selection& from, const Step& step, Effort& effort) {
  if (!from.has_live_list()) return applied(from, step, effort);
  return keeping_live_lists(from, 0, [&](const Selection& rest) { return applied(rest, step, effort); });
}

Selection apply(const Selection& from, const Step& step) {
  Effort unlimited;
  return apply(from, step, unlimited);
}

Selection take(const Selection& from, std::int64_t axis, const LiveList& list) {
  const std::size_t checked = checked_axis(from, axis);
  if (from.shape[checked] == 0 && list.entries > 0) throw_out_of_range(0, checked, 0);
  return keeping_live_lists(from, 1, [&](const Selection& rest) {
    return resized(rest, checked, list.entries, [&](Axis cut) { return take(rest.layout, cut, list); });
  });
}

std::int64_t checked_nbytes(const Shape& shape, DType dtype) {
  if (shape.size() > max_axes) {
    throw std::invalid_argument(
        fmt::format("a shape has {} axes, and the limit is {}", shape.size(), max_axes));
  }
  std::int64_t bytes = item_bytes(dtype);
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0)
      throw std::invalid_argument(fmt::format("the shape {} has a negative extent", to_string(shape)));
    empty = empty || extent == 0;
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes) || bytes > max_bytes) {
      throw std::invalid_argument(fmt::format("the shape {} is too large", to_string(shape)));
    }
  }
  return empty ? 0 : bytes;
}

std::string to_string(std::span<const std::int64_t> shape) {
  const std::size_t shown = std::min(shape.size(), 2 * max_axes);
  std::string text;
  for (const std::int64_t extent : shape.first(shown))
    text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + (shown < shape.size() ? ", ...]" : "]");
}

}  // namespace peerlane::layout
