#include "layout/overlap.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "layout/sequence.hpp"
#include "peerlane/error.hpp"

namespace peerlane::layout {
namespace {

constexpr std::int64_t max_compared_runs = 1 << 26;
constexpr std::int64_t cheaply_compared_runs = 1 << 16;

/// What an access touches within one segment. Addresses wrap, as offsets may be negative.
struct Footprint {
  std::size_t access;
  Address origin;
  std::span<const Dim> dims;
  Address begin;
  Address end;
};

struct Span {
  Address begin;
  Address end;
  std::size_t access;
};

bool same_stride(const Dim& a, const Dim& b) {
  return !a.table && !b.table && a.extent == b.extent && a.stride == b.stride;
}

class Finder {
 public:
  Finder(std::span<const Access> accesses, std::int64_t max_runs)
      : accesses_(accesses), runs_left_(max_runs) {}

  bool gave_up() const { return runs_left_ < 0; }

  std::optional<Overlap> find() {
    place_footprints();
    std::ranges::sort(footprints_, {}, &Footprint::begin);
    for (auto first = footprints_.begin(); first != footprints_.end();) {
      auto last = first + 1;
      for (Address end = first->end; last != footprints_.end() && last->begin < end; ++last) {
        end = std::max(end, last->end);
      }
      if (const auto overlap = find_in_cluster({first, last})) return overlap;
      first = last;
    }
    return std::nullopt;
  }

 private:
  void place_footprints() {
    // Within one region whose bytes are all distinct, offsets serve as addresses, and all segments are
    // compared at once.
    const bool by_offset =
        std::ranges::all_of(
            accesses_, [&](const Access& a) { return a.segments.data() == accesses_[0].segments.data(); }) &&
        std::ranges::any_of(accesses_, [](const Access& a) { return a.selection->distinct; });
    Effort unlimited;
    patterns_.reserve(accesses_.size());
    footprints_.reserve(accesses_.size());
    for (std::size_t index = 0; index < accesses_.size(); ++index) {
      const Layout& layout = accesses_[index].selection->layout;
      const auto add = [&](Offset origin, std::span<const Dim> dims, Hull around) {
        const Offset low = origin + around.low;
        const Address begin = by_offset ? low : address_of(accesses_[index].segments, low);
        footprints_.push_back(
            {index, begin - around.low, dims, begin, begin + (around.high - around.low) + 1});
      };
      if (layout.pieces) {
        for (const Piece& piece : *layout.pieces) add(layout.origin + piece.offset, {}, {0, piece.bytes - 1});
      } else if (by_offset || std::ranges::none_of(layout.dims, &Dim::crosses_segments)) {
        add(layout.origin, layout.dims, hull(layout.dims));
      } else {
        const BySegment& split = patterns_.emplace_back(split_by_segment(layout, unlimited));
        const Hull around = hull(split.pattern.dims);
        for (const Offset origin : split.origins) add(origin, split.pattern.dims, around);
      }
    }
  }

  /// The footprints' bounds overlap. One without dims is solid.
  std::optional<Overlap> find_in_cluster(std::span<Footprint> cluster) {
    const Access& first = accesses_[cluster[0].access];
    const auto all = [&](auto&& holds) { return std::ranges::all_of(cluster, holds); };
    if (all([&](const Footprint& f) { return !accesses_[f.access].writes; })) return std::nullopt;
    if (first.selection->distinct && all([&](const Footprint& f) { return f.access == cluster[0].access; })) {
      return std::nullopt;
    }
    for (const Footprint& footprint : cluster) {
      const auto repeats = [](const Dim& dim) { return !dim.table && dim.stride == 0; };
      if (accesses_[footprint.access].writes && std::ranges::any_of(footprint.dims, repeats)) {
        return Overlap{footprint.access, footprint.access};
      }
    }
    if (cluster.size() == 1 && strides_nest(cluster[0].dims)) return std::nullopt;
    while (strip_common_dim(cluster)) {
    }
    return compare_runs(cluster);
  }

  /// True if each stride clears all the smaller ones together, in whatever order they come.
  static bool strides_nest(std::span<const Dim> dims) {
    Dims sorted(dims.begin(), dims.end());
    std::ranges::sort(sorted, {}, [](const Dim& dim) { return std::abs(dim.stride); });
    Offset covered = 1;
    for (const Dim& dim : sorted) {
      if (dim.table || std::abs(dim.stride) < covered) return false;
      covered += std::abs(dim.stride) * (dim.extent - 1);
    }
    return true;
  }

  /// If all repeat by one outer stride, too wide for the repeats to meet, then one repeat tells all.
  static bool strip_common_dim(std::span<Footprint> cluster) {
    Address begin = ~Address{0};
    Address end = 0;
    for (const Footprint& footprint : cluster) {
      if (footprint.dims.size() < 2 || !same_stride(footprint.dims[0], cluster[0].dims[0])) return false;
      const Hull rest = hull(footprint.dims.subspan(1));
      begin = std::min(begin, footprint.origin + rest.low);
      end = std::max(end, footprint.origin + rest.high + 1);
    }
    if (end - begin > static_cast<Address>(std::abs(cluster[0].dims[0].stride))) return false;
    for (Footprint& footprint : cluster) footprint.dims = footprint.dims.subspan(1);
    return true;
  }

  std::optional<Overlap> compare_runs(std::span<const Footprint> cluster) {
    std::vector<Span> spans;
    for (const Footprint& footprint : cluster) {
      if (footprint.dims.empty()) {
        spans.push_back({footprint.begin, footprint.end, footprint.access});
        continue;
      }
      const Layout pattern{0, {footprint.dims.begin(), footprint.dims.end()}};
      const std::int64_t runs = count(pattern.outer_dims());
      runs_left_ = std::max<std::int64_t>(runs_left_ - runs, -1);
      if (gave_up()) return std::nullopt;
      for (std::int64_t run = 0; run < runs; ++run) {
        const Address begin = footprint.origin + offset_at(pattern.outer_dims(), run);
        spans.push_back({begin, begin + pattern.run_bytes(), footprint.access});
      }
    }
    std::ranges::sort(spans, {}, &Span::begin);
    Span furthest_write{};
    Span furthest_read{};
    for (const Span& span : spans) {
      const bool writes = accesses_[span.access].writes;
      if (span.begin < furthest_write.end) return Overlap{furthest_write.access, span.access};
      if (writes && span.begin < furthest_read.end) return Overlap{span.access, furthest_read.access};
      if (Span& furthest = writes ? furthest_write : furthest_read; span.end > furthest.end) furthest = span;
    }
    return std::nullopt;
  }

  std::span<const Access> accesses_;
  std::int64_t runs_left_;
  std::vector<BySegment> patterns_;
  std::vector<Footprint> footprints_;
};

}  // namespace

std::optional<Overlap> find_overlap(std::span<const Access> accesses) {
  if (std::ranges::none_of(accesses, &Access::writes)) return std::nullopt;
  if (accesses.size() == 1 && accesses[0].selection->distinct) return std::nullopt;
  Finder finder(accesses, max_compared_runs);
  const auto overlap = finder.find();
  if (!overlap && finder.gave_up()) {
    throw Unsupported(
        fmt::format("these views interleave in more than {} runs, too many to check for overlap; "
                    "split the copy, or go through a separate buffer",
                    max_compared_runs));
  }
  return overlap;
}

bool is_cheaply_distinct(const Selection& selection, std::span<const Address> segments) {
  const Access access{&selection, segments, true};
  Finder finder({&access, 1}, cheaply_compared_runs);
  return !finder.find() && !finder.gave_up();
}

bool same_bytes(const Access& a, const Access& b) {
  Sequence first;
  Sequence second;
  first.append(*a.selection, a.segments);
  second.append(*b.selection, b.segments);
  if (first.bytes() != second.bytes()) return false;
  Cursor in_first(first, 0);
  Cursor in_second(second, 0);
  for (std::uint64_t left = first.bytes(); left > 0;) {
    const Stretch stretch = next_stretch(in_first, in_second, left);
    if (stretch.dst != stretch.src) return false;
    left -= stretch.bytes;
  }
  return true;
}

Address first_address(const Access& access) {
  const Layout& layout = access.selection->layout;
  const Offset first = layout.pieces ? layout.pieces->front().offset : offset_at(layout.dims, 0);
  return address_of(access.segments, layout.origin + first);
}

}  // namespace peerlane::layout
