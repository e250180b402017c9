#include "layout/align.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "peerlane/error.hpp"

namespace peerlane::layout {
namespace {

constexpr std::int64_t long_enough = 256;

std::int64_t common_run(const Selection& a, const Selection& b) {
  return std::min(a.layout.run_bytes(), b.layout.run_bytes());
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

}  // namespace peerlane::layout
