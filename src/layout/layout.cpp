#include "layout/layout.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "peerlane/error.hpp"

namespace peerlane::layout {
namespace {

bool is_run(const Dim& dim) { return !dim.table && dim.stride == 1; }

}  // namespace

Hull Dim::hull() const {
  if (table) return table->hull;
  const Offset last = offset(extent - 1);
  return {std::min<Offset>(0, last), std::max<Offset>(0, last)};
}

bool Dim::crosses_segments() const {
  const auto [low, high] = hull();
  return high - low > max_segment_bytes;
}

Layout Layout::contiguous(Offset origin, std::int64_t bytes) { return {origin, {{bytes, 1}}}; }

void Layout::simplify() {
  std::size_t kept = 0;
  for (Dim& dim : dims) {
    Dim* outer = kept == 0 ? nullptr : &dims[kept - 1];
    if (dim.extent == 1 && !dim.is_live()) {
      origin += dim.offset(0);
    } else if (outer != nullptr && !outer->table && !dim.table && outer->stride == dim.stride * dim.extent) {
      *outer = {outer->extent * dim.extent, dim.stride};
    } else {
      std::swap(dims[kept++], dim);
    }
  }
  dims.resize(kept);
}

void Layout::append(std::vector<Offset> offsets) {
  const auto extent = std::ssize(offsets);
  const Offset stride = extent > 1 ? offsets[1] - offsets[0] : 0;
  if (std::ranges::adjacent_find(offsets, [&](Offset a, Offset b) { return b - a != stride; }) ==
      offsets.end()) {
    origin += offsets[0];
    dims.push_back({extent, stride});
    return;
  }
  Hull hull{offsets[0], offsets[0]};
  for (const Offset offset : offsets) hull = {std::min(hull.low, offset), std::max(hull.high, offset)};
  dims.push_back({extent, 0, std::make_shared<const Table>(Table{std::move(offsets), hull})});
}

std::int64_t Layout::run_bytes() const {
  return !dims.empty() && is_run(dims.back()) ? dims.back().extent : 1;
}

std::span<const Dim> Layout::outer_dims() const {
  return std::span(dims).first(dims.size() - (!dims.empty() && is_run(dims.back()) ? 1 : 0));
}

std::int64_t count(std::span<const Dim> dims) {
  std::int64_t product = 1;
  for (const Dim& dim : dims) product *= dim.extent;
  return product;
}

Hull hull(std::span<const Dim> dims) {
  Hull sum;
  for (const Dim& dim : dims) {
    const auto [low, high] = dim.hull();
    sum = {sum.low + low, sum.high + high};
  }
  return sum;
}

Offset offset_at(std::span<const Dim> dims, std::int64_t index) {
  if (dims.empty()) return 0;
  Offset offset = 0;
  for (std::size_t i = dims.size() - 1; i > 0; --i) {
    offset += dims[i].offset(index % dims[i].extent);
    index /= dims[i].extent;
  }
  return offset + dims[0].offset(index);
}

void check_table_size(std::int64_t entries) {
  if (entries <= max_table_entries) return;
  throw Unsupported(fmt::format(
      "this view cannot be described by strides, and would need {} separate offsets where the limit is {}; "
      "split the copy, or subscript before any reshaping",
      entries, max_table_entries));
}

BySegment split_by_segment(const Layout& layout, Effort& effort) {
  BySegment split{{}, {0, {}, layout.pieces}};
  Dims crossing;
  for (const Dim& dim : layout.dims) (dim.crosses_segments() ? crossing : split.pattern.dims).push_back(dim);
  const std::int64_t copies = count(crossing);
  effort.spend_on_table(copies, crossing.size());
  split.origins.reserve(copies);
  for (std::int64_t i = 0; i < copies; ++i) split.origins.push_back(layout.origin + offset_at(crossing, i));
  return split;
}

}  // namespace peerlane::layout
