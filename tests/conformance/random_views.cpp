#include "conformance/random_views.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace peerlane::test {
namespace {

constexpr std::int64_t guard_bytes = 32;
constexpr std::int64_t most_bytes = 2 * kib;

}  // namespace

std::int64_t RandomViews::between(std::int64_t low, std::int64_t high) {
  return std::uniform_int_distribution(low, high)(engine_);
}

DType RandomViews::dtype() {
  constexpr std::array types{DType::uint8, DType::bfloat16, DType::float32, DType::int64, DType::complex128};
  return types.at(between(0, std::ssize(types) - 1));
}

Indices RandomViews::strides(const Shape& shape, DType dtype) {
  const auto width = static_cast<std::int64_t>(size_of(dtype));
  Indices inner_first = order_of(std::ssize(shape));
  if (!one_in(3)) std::ranges::sort(inner_first, std::greater());
  Indices strides(shape.size());
  std::int64_t span = width;
  for (const std::int64_t axis : inner_first) {
    if (one_in(5)) span += one_in(4) ? between(1, 7) : width * between(1, 2);
    strides[axis] = one_in(8) ? -span : span;
    span *= std::max<std::int64_t>(shape[axis], 1);
    // Broadcast axes, and axes that interleave with the others or run into them.
    if (one_in(25)) strides[axis] = width * between(0, std::min<std::int64_t>(span / width, 5));
  }
  return strides;
}

Placement RandomViews::place(const Shape& shape, DType dtype, const Indices& strides) {
  std::int64_t below = 0;
  auto above = static_cast<std::int64_t>(size_of(dtype));
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    (strides[axis] < 0 ? below : above) +=
        std::abs(strides[axis]) * std::max<std::int64_t>(shape[axis] - 1, 0);
  }
  const std::int64_t room = arena_.slab_bytes - 2 * guard_bytes - below - above;
  if (room < 0) return place(shape, dtype, this->strides(shape, dtype));
  const std::int64_t alignment = std::int64_t{1} << std::min<std::int64_t>(between(0, 7), 4);
  const std::int64_t lowest = guard_bytes + between(0, room) / alignment * alignment;
  return {arena_.slab(static_cast<int>(between(0, arena_.slabs - 1))) + lowest + below, strides};
}

Selection RandomViews::tensors(Shape shape, DType dtype) {
  const bool is_list = !shape.empty() && shape.front() >= 1 && shape.front() <= 8 && one_in(3);
  const std::int64_t count = is_list ? shape.front() : 1;
  if (is_list) shape.erase(shape.begin());
  const Indices common = strides(shape, dtype);
  const bool alike = !one_in(3);
  Selection selection{.shape = shape, .dtype = dtype, .is_list = is_list};
  while (std::ssize(selection.tensors) < count) {
    selection.tensors.push_back(place(shape, dtype, alike ? common : strides(shape, dtype)));
  }
  return selection;
}

Step RandomViews::slice(int axis, std::int64_t extent) {
  std::int64_t start = between(0, extent / 2);
  std::int64_t stop = between(std::min(start + 1, extent), extent + 2);
  if (one_in(4)) start -= extent;
  if (one_in(4) && stop < extent) stop -= extent;
  if (one_in(30)) std::swap(start, stop);
  return {.kind = Step::Kind::slice, .axis = axis, .numbers = {start, stop, one_in(3) ? between(2, 3) : 1}};
}

Step RandomViews::take(int axis, std::int64_t extent) {
  Indices indices = order_of(extent);
  indices.resize(one_in(30) ? 0 : between((extent + 1) / 2, extent));
  if (one_in(4)) std::ranges::sort(indices);
  if (!indices.empty() && one_in(10)) indices.push_back(indices[between(0, std::ssize(indices) - 1)]);
  return {.kind = Step::Kind::take, .axis = axis, .numbers = indices};
}

Step RandomViews::reshape(std::int64_t elements) {
  Shape shape(between(1, 4), 1);
  if (elements == 0) shape.front() = 0;
  for (std::int64_t rest = elements, factor = 2; rest > 1;) {
    if (rest % factor != 0) {
      ++factor;
      continue;
    }
    shape[between(0, std::ssize(shape) - 1)] *= factor;
    rest /= factor;
  }
  if (elements > 0 && one_in(3)) shape[between(0, std::ssize(shape) - 1)] = -1;
  return {.kind = Step::Kind::reshape, .numbers = shape};
}

Step RandomViews::pieces(std::int64_t nbytes) {
  const std::int64_t count = between(1, 5);
  const std::int64_t slot = nbytes / count;
  Step step{.kind = Step::Kind::pieces};
  for (const std::int64_t index : order_of(count)) {
    const std::int64_t offset = index * slot + between(0, slot / 2);
    step.numbers.push_back(offset);
    step.lengths.push_back(between(0, (one_in(10) ? nbytes : (index + 1) * slot) - offset));
  }
  return step;
}

std::optional<Step> RandomViews::step(const Reference& current) {
  const std::int64_t rank = std::ssize(current.shape);
  if (rank == 0) return reshape(1);
  const std::int64_t at = between(0, rank - 1);
  const std::int64_t extent = current.shape[at];
  const auto axis = static_cast<int>(one_in(4) ? at - rank : at);
  switch (static_cast<Step::Kind>(between(0, 6))) {
    case Step::Kind::slice:
      return slice(axis, extent);
    case Step::Kind::select:
      if (extent == 0 || one_in(2)) return std::nullopt;
      return Step{.kind = Step::Kind::select, .axis = axis, .numbers = {between(-extent, extent - 1)}};
    case Step::Kind::take:
      return take(axis, extent);
    case Step::Kind::permute:
      return Step{.kind = Step::Kind::permute, .numbers = order_of(rank)};
    case Step::Kind::reshape:
      return reshape(element_count(current.shape));
    case Step::Kind::view: {
      const DType other = dtype();
      if (current.shape.back() * size_of(current.dtype) % size_of(other) != 0) return std::nullopt;
      return Step{.kind = Step::Kind::view, .dtype = other};
    }
    case Step::Kind::pieces:
      if (!current.is_contiguous()) return std::nullopt;
      return pieces(current.nbytes());
  }
  return std::nullopt;
}

Selection RandomViews::chain(Selection selection) {
  Reference current = reference_of(selection);
  for (std::int64_t left = between(0, 7); left > 0; --left) {
    if (const std::optional<Step> next = step(current)) {
      current = (*next)(current);
      selection.steps.push_back(*next);
    }
  }
  selection.owner_steps = between(0, std::ssize(selection.steps));
  return selection;
}

Selection RandomViews::view() {
  const DType type = dtype();
  Shape shape(one_in(20) ? 0 : between(1, 4));
  std::int64_t room = most_bytes / static_cast<std::int64_t>(size_of(type));
  for (std::int64_t& extent : shape) {
    extent = between(1, std::min<std::int64_t>(room, one_in(4) ? 40 : 8));
    room /= extent;
  }
  return chain(tensors(shape, type));
}

RandomViews::Pair RandomViews::as_equal_bytes(const Selection& a, const Selection& b) {
  const std::int64_t nbytes = std::min(reference_of(a).nbytes(), reference_of(b).nbytes());
  const auto cut = [&](const Selection& selection) {
    const Reference whole = reference_of(selection);
    const std::int64_t start = between(0, whole.nbytes() - nbytes);
    return selection.reshape({element_count(whole.shape)}).view(DType::uint8).slice(0, start, start + nbytes);
  };
  return {cut(a), cut(b)};
}

RandomViews::Pair RandomViews::pair() {
  const Selection first = view();
  if (one_in(3)) return as_equal_bytes(first, view());
  const Reference reference = reference_of(first);
  const Selection second = tensors(reference.shape, reference.dtype);
  return one_in(2) ? Pair{first, second} : Pair{second, first};
}

RandomViews::Pair RandomViews::related_pair() {
  const Selection base = view();
  const Reference reference = reference_of(base);
  if (reference.shape.empty() || one_in(2)) {
    const Selection first = chain(base);
    return as_equal_bytes(first, chain(base));
  }
  // Two sets of rows that interleave, and sometimes meet.
  const auto axis = static_cast<int>(between(0, std::ssize(reference.shape) - 1));
  const Indices rows = order_of(reference.shape[axis]);
  const std::int64_t count = (std::ssize(rows) + between(0, 1)) / 2;
  return {base.take(axis, {rows.begin(), rows.begin() + count}),
          base.take(axis, {rows.end() - count, rows.end()})};
}

}  // namespace peerlane::test
