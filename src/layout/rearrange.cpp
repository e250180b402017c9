#include "layout/rearrange.hpp"

#include <algorithm>
#include <numeric>
#include <utility>
#include "peerlane/error.hpp"

namespace peerlane::layout {
namespace {

/// Turns pieces into dims, by cutting them to their common length.
Layout regular(const Layout& layout, Effort& effort) {
  if (!layout.pieces) return layout;
  std::int64_t run = 0;
  std::int64_t total = 0;
  for (const Piece& piece : *layout.pieces) {
    run = std::gcd(run, piece.bytes);
    total += piece.bytes;
  }
  effort.spend_on_table(total / run);
  std::vector<Offset> offsets;
  for (const Piece& piece : *layout.pieces) {
    for (Offset within = 0; within < piece.bytes; within += run) offsets.push_back(piece.offset + within);
  }
  Layout result{layout.origin};
  result.append(std::move(offsets));
  result.dims.push_back({run, 1});
  return result;
}

/// Takes as much of `wanted` as divides evenly off the inner end of `dims`, and leaves the rest in `wanted`.
Dims peel_inner(Dims& dims, std::int64_t& wanted) {
  Dims peeled;
  for (; wanted > 1 && wanted % dims.back().extent == 0; dims.pop_back()) {
    wanted /= dims.back().extent;
    peeled.insert(peeled.begin(), std::move(dims.back()));
  }
  if (wanted == 1 || dims.back().table) return peeled;
  Dim& cut = dims.back();
  const std::int64_t common = std::gcd(wanted, cut.extent);
  peeled.insert(peeled.begin(), {common, cut.stride});
  cut = {cut.extent / common, cut.stride * common};
  wanted /= common;
  return peeled;
}

/// The same from the outer end.
Dims peel_outer(Dims& dims, std::int64_t& wanted) {
  Dims peeled;
  for (; wanted > 1 && wanted % dims.front().extent == 0; dims.erase(dims.begin())) {
    wanted /= dims.front().extent;
    peeled.push_back(std::move(dims.front()));
  }
  if (wanted == 1 || dims.front().table) return peeled;
  Dim& cut = dims.front();
  const std::int64_t common = std::gcd(wanted, cut.extent);
  cut.extent /= common;
  peeled.push_back({common, cut.stride * cut.extent});
  wanted /= common;
  return peeled;
}

/// The fewest dims that hold an axis, apart from those around them.
class Isolated {
 public:
  Isolated(const Layout& layout, Axis axis, Effort& effort)
      : result_(regular(layout, effort)), middle_(std::move(result_.dims)), axis_(axis), effort_(effort) {
    inner_ = peel_inner(middle_, axis_.inner);
    result_.dims = peel_outer(middle_, axis_.outer);
  }

  bool is_one_stride() const {
    return axis_.outer == 1 && axis_.inner == 1 && middle_.size() == 1 && !middle_[0].table;
  }

  Layout restride(std::int64_t start, std::int64_t length, std::int64_t step) && {
    result_.origin += start * middle_[0].stride;
    result_.dims.push_back({length, step * middle_[0].stride});
    return finish();
  }

  Layout index_by(LiveList list) && {
    if (!middle_.empty() && !is_one_stride()) {
      throw Unsupported(
          "an index list on a GPU needs an evenly strided axis; apply it before other lists or a reshape");
    }
    check_table_size(list.entries);
    list.bound = axis_.extent;
    list.stride = middle_.empty() ? 0 : middle_[0].stride;
    Table table{std::vector<Offset>(list.entries), hull(middle_), list};
    result_.dims.push_back({list.entries, 0, std::make_shared<const Table>(std::move(table))});
    return finish();
  }

  template <class IndexAt>
  Layout tabulate(std::int64_t length, IndexAt&& index_at) && {
    effort_.spend_on_table(axis_.outer * length * axis_.inner, middle_.size());
    std::vector<Offset> offsets(axis_.outer * length * axis_.inner);
    if (is_one_stride()) {
      for (std::int64_t i = 0; i < length; ++i) offsets[i] = index_at(i) * middle_[0].stride;
    } else {
      auto next = offsets.begin();
      for (std::int64_t outer = 0; outer < axis_.outer; ++outer) {
        for (std::int64_t i = 0; i < length; ++i) {
          const std::int64_t first = (outer * axis_.extent + index_at(i)) * axis_.inner;
          for (std::int64_t inner = 0; inner < axis_.inner; ++inner)
            *next++ = offset_at(middle_, first + inner);
        }
      }
    }
    result_.append(std::move(offsets));
    return finish();
  }

 private:
  Layout finish() {
    std::ranges::move(inner_, std::back_inserter(result_.dims));
    result_.simplify();
    return std::move(result_);
  }

  Layout result_;
  Dims middle_;
  Dims inner_;
  Axis axis_;  ///< Within the middle dims.
  Effort& effort_;
};

/// Neighbouring axes whose dims cannot be cut apart.
struct Group {
  Dims dims;
  int axes = 0;
};

struct GroupedAxis {
  std::int64_t extent = 1;
  std::size_t group = 0;
  std::int64_t step = 1;  ///< In the group's row-major index.
};

/// Joins axes that stay neighbours, so that only the cuts which the permutation needs are made.
void join_neighbours(std::vector<std::int64_t>& extents, std::vector<std::int64_t>& order) {
  const auto remove_at = [&](std::size_t position) {
    const std::int64_t axis = order[position];
    extents.erase(extents.begin() + axis);
    order.erase(order.begin() + static_cast<std::ptrdiff_t>(position));
    for (std::int64_t& other : order) other -= other > axis ? 1 : 0;
  };
  for (std::size_t i = order.size(); i-- > 0;) {
    if (extents[order[i]] == 1) remove_at(i);
  }
  for (std::size_t i = order.size(); i-- > 1;) {
    if (order[i] != order[i - 1] + 1) continue;
    extents[order[i - 1]] *= extents[order[i]];
    remove_at(i);
  }
}

std::vector<Offset> tabulate(std::span<const GroupedAxis> axes, std::span<const Group> groups,
                             Effort& effort) {
  std::int64_t entries = 1;
  for (const GroupedAxis& axis : axes) entries *= axis.extent;
  std::size_t dims = 0;
  for (const Group& group : groups) dims += group.dims.size();
  effort.spend_on_table(entries, std::max(dims, axes.size()));
  std::vector<Offset> offsets(entries);
  std::vector<std::int64_t> index_in_group(groups.size());
  for (std::int64_t entry = 0; entry < entries; ++entry) {
    std::ranges::fill(index_in_group, -1);
    std::int64_t rest = entry;
    for (auto axis = axes.rbegin(); axis != axes.rend(); rest /= axis->extent, ++axis) {
      std::int64_t& index = index_in_group[axis->group];
      index = std::max<std::int64_t>(index, 0) + rest % axis->extent * axis->step;
    }
    for (std::size_t group = 0; group < groups.size(); ++group) {
      if (index_in_group[group] >= 0) offsets[entry] += offset_at(groups[group].dims, index_in_group[group]);
    }
  }
  return offsets;
}

}  // namespace

Layout slice(const Layout& layout, Axis axis, std::int64_t start, std::int64_t length, std::int64_t step,
             Effort& effort) {
  if (length == axis.extent) return layout;
  if (length == 1) step = 1;
  if (step == 1) {
    // Steps that stay together need no offsets of their own.
    const std::int64_t together = std::gcd(std::gcd(start, length), axis.extent);
    axis = {axis.outer, axis.extent / together, axis.inner * together};
    start /= together;
    length /= together;
  }
  Isolated isolated(layout, axis, effort);
  if (isolated.is_one_stride()) return std::move(isolated).restride(start, length, step);
  return std::move(isolated).tabulate(length, [&](std::int64_t i) { return start + i * step; });
}

Layout take(const Layout& layout, Axis axis, std::span<const std::int64_t> indices, Effort& effort) {
  return Isolated(layout, axis, effort).tabulate(std::ssize(indices), [&](std::int64_t i) {
    return indices[i];
  });
}

Layout take(const Layout& layout, Axis axis, LiveList list) {
  Effort unlimited;
  return Isolated(layout, axis, unlimited).index_by(list);
}

Layout permute(const Layout& layout, std::span<const std::int64_t> all_extents,
               std::span<const std::int64_t> all_order, Effort& effort) {
  std::vector extents(all_extents.begin(), all_extents.end());
  std::vector order(all_order.begin(), all_order.end());
  join_neighbours(extents, order);
  if (order.size() < 2) return layout;

  Layout result = regular(layout, effort);
  Dims rest = std::exchange(result.dims, {});
  std::vector<Group> groups;
  std::vector<GroupedAxis> old_axes(extents.size());
  std::int64_t unpeeled = 1;
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    if (unpeeled == 1) groups.emplace_back();
    Group& group = groups.back();
    old_axes[axis] = {extents[axis], groups.size() - 1, count(group.dims) * unpeeled};
    unpeeled *= extents[axis];
    const Dims peeled = peel_inner(rest, unpeeled);
    group.dims.insert(group.dims.begin(), peeled.begin(), peeled.end());
    ++group.axes;
  }

  std::vector<GroupedAxis> axes;
  axes.reserve(order.size());
  for (const std::int64_t axis : order) axes.push_back(old_axes[axis]);
  const auto is_entangled = [&](const GroupedAxis& axis) { return groups[axis.group].axes > 1; };
  const auto tangle_end = std::find_if(axes.rbegin(), axes.rend(), is_entangled).base();
  for (auto axis = axes.begin(); axis != axes.end();) {
    if (is_entangled(*axis)) {
      result.append(tabulate({axis, tangle_end}, groups, effort));
      axis = tangle_end;
    } else {
      std::ranges::copy(groups[axis->group].dims, std::back_inserter(result.dims));
      ++axis;
    }
  }
  result.simplify();
  return result;
}

}  // namespace peerlane::layout
