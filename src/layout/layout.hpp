#pragma once

// Where the bytes of a view lie in its region.
//
// A region is one or more segments of memory, and an offset into it has the segment's number in its top bits.
// So the leading axis of a list of tensors is an ordinary stride, and a layout is the same in every process,
// wherever the segments are mapped.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "layout/effort.hpp"

namespace peerlane::layout {

using Offset = std::int64_t;

constexpr int segment_shift = 44;
constexpr Offset segment_stride = Offset{1} << segment_shift;
constexpr Offset max_segment_bytes = segment_stride / 4;
constexpr std::int64_t max_segments = 1 << 16;
constexpr std::int64_t max_table_entries = 1 << 25;

/// A range of offsets, both ends included.
struct Hull {
  Offset low = 0;
  Offset high = 0;
};

/// An index list in GPU memory, which only the kernel reads.
struct LiveList {
  std::uint64_t address = 0;
  int gpu = 0;
  std::int64_t entries = 0;
  std::size_t entry_bytes = 0;
  /// Of the axis that it indexes.
  std::int64_t bound = 0;
  Offset stride = 0;
};

struct Table {
  std::vector<Offset> offsets;
  Hull hull;
  /// If set, the offsets are zeros that stand in for it, and the hull is the whole axis.
  std::optional<LiveList> live{};
};

/// One loop of the nest that walks a layout: a stride, or a table of offsets.
struct Dim {
  std::int64_t extent = 1;
  Offset stride = 0;
  std::shared_ptr<const Table> table{};

  Offset offset(std::int64_t index) const { return table ? table->offsets[index] : index * stride; }
  Hull hull() const;
  bool crosses_segments() const;
  bool is_live() const { return table && table->live; }
};

using Dims = std::vector<Dim>;

struct Piece {
  Offset offset = 0;
  std::int64_t bytes = 0;
};

/// The offset of each byte in row-major order: `origin` plus one offset from each dim, outermost first. The
/// bytes of an element are a dim too. Dims need not match axes, which is what makes reshaping free.
struct Layout {
  Offset origin = 0;
  Dims dims{};
  /// Replaces the dims where runs have unequal lengths. Offsets count from `origin`.
  std::shared_ptr<const std::vector<Piece>> pieces{};

  static Layout contiguous(Offset origin, std::int64_t bytes);

  /// Drops dims of one step, and joins those that continue each other.
  void simplify();

  /// Appends a dim with these offsets: a stride if they are evenly spaced, else a table.
  void append(std::vector<Offset> offsets);

  /// These two describe a simplified layout without pieces.
  std::int64_t run_bytes() const;
  std::span<const Dim> outer_dims() const;
};

std::int64_t count(std::span<const Dim> dims);
Hull hull(std::span<const Dim> dims);

/// The offset at a row-major index over `dims`.
Offset offset_at(std::span<const Dim> dims, std::int64_t index);

/// Throws `Unsupported` if a table of that many entries is too large.
void check_table_size(std::int64_t entries);

/// A layout as copies of one pattern, each within one segment.
struct BySegment {
  std::vector<Offset> origins;
  Layout pattern;
};

BySegment split_by_segment(const Layout& layout, Effort& effort);

}  // namespace peerlane::layout
