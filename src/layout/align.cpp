#include "layout/align.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "peerlane/error.hpp"

namespace peerlane::layout {
namespace {

constexpr std::int64_t long_enough = 256;
/// Sorting an entry takes about a hundredth of the time of copying so many bytes.
constexpr std::int64_t bytes_for_an_entry = 128 << 10;

std::int64_t common_run(const Selection& a, const Selection& b) {
  return std::min(a.layout.run_bytes(), b.layout.run_bytes());
}

/// The table that is exactly an axis of `extent` steps of `inner_bytes` each, or null.
const Table* table_of_axis(const Layout& layout, std::int64_t extent, std::int64_t inner_bytes) {
  std::int64_t inner = 1;
  for (auto dim = layout.dims.rbegin(); dim != layout.dims.rend(); inner *= dim++->extent) {
    if (inner == inner_bytes && dim->extent == extent) return dim->table.get();
  }
  return nullptr;
}

}  // namespace

std::optional<Step> better_axis_order(const Selection& dst, const Selection& src) {
  const std::int64_t run = common_run(dst, src);
  if (run >= std::min(long_enough, dst.nbytes()) || dst.has_live_list() || src.has_live_list() ||
      dst.layout.pieces || src.layout.pieces)
    return std::nullopt;

  std::vector<Offset> first_steps(dst.shape.size());
  auto inner_bytes = static_cast<std::int64_t>(size_of(dst.dtype));
  for (std::size_t axis = dst.shape.size(); axis-- > 0; inner_bytes *= dst.shape[axis]) {
    if (dst.shape[axis] == 1) continue;
    first_steps[axis] = std::abs(offset_at(dst.layout.dims, inner_bytes) - offset_at(dst.layout.dims, 0));
  }
  Step step{Step::Kind::permute, std::vector<std::int64_t>(dst.shape.size())};
  std::iota(step.arguments.begin(), step.arguments.end(), 0);
  std::ranges::stable_sort(step.arguments, std::greater(),
                           [&](std::int64_t axis) { return first_steps[axis]; });
  if (std::ranges::is_sorted(step.arguments)) return std::nullopt;
  try {
    if (common_run(apply(dst, step), apply(src, step)) > run) return step;
  } catch (const Unsupported&) {  // NOLINT(bugprone-empty-catch): the given order still works
  }
  return std::nullopt;
}

std::optional<Step> better_block_order(const Selection& dst, const Selection& src) {
  if (dst.has_live_list() || src.has_live_list()) return std::nullopt;
  auto inner_bytes = static_cast<std::int64_t>(size_of(src.dtype));
  for (std::size_t axis = src.shape.size(); axis-- > 0; inner_bytes *= src.shape[axis]) {
    const std::int64_t extent = src.shape[axis];
    const Table* table = table_of_axis(src.layout, extent, inner_bytes);
    if (table == nullptr || table_of_axis(dst.layout, extent, inner_bytes) == nullptr) continue;
    if (src.nbytes() / extent < bytes_for_an_entry || std::ranges::is_sorted(table->offsets)) break;
    Step step{Step::Kind::take, std::vector<std::int64_t>(1 + extent, static_cast<std::int64_t>(axis))};
    const auto entries = std::span(step.arguments).subspan(1);
    std::iota(entries.begin(), entries.end(), 0);
    std::ranges::sort(entries, {}, [&](std::int64_t entry) { return table->offsets[entry]; });
    return step;
  }
  return std::nullopt;
}

}  // namespace peerlane::layout
