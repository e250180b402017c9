#include "support/selection.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <utility>

namespace peerlane::test {
namespace {

std::string braced(const Indices& numbers) { return fmt::format("{{{}}}", fmt::join(numbers, ", ")); }

std::string describe(const Step& step) {
  switch (step.kind) {
    case Step::Kind::slice:
      return fmt::format(".slice({}, {})", step.axis, fmt::join(step.numbers, ", "));
    case Step::Kind::select:
      return fmt::format(".select({}, {})", step.axis, step.numbers[0]);
    case Step::Kind::take:
      return fmt::format(".take({}, {})", step.axis, braced(step.numbers));
    case Step::Kind::permute:
      return fmt::format(".permute({})", braced(step.numbers));
    case Step::Kind::reshape:
      return fmt::format(".reshape({})", braced(step.numbers));
    case Step::Kind::view:
      return fmt::format(".view(DType::{})", to_string(step.dtype));
    case Step::Kind::pieces:
      return fmt::format(".pieces({}, {})", braced(step.numbers), braced(step.lengths));
  }
  return {};
}

}  // namespace

Selection Selection::then(Step step) const {
  Selection next = *this;
  next.steps.push_back(std::move(step));
  return next;
}

Selection Selection::slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step) const {
  return then({.kind = Step::Kind::slice, .axis = axis, .numbers = {start, stop, step}});
}

Selection Selection::select(int axis, std::int64_t index) const {
  return then({.kind = Step::Kind::select, .axis = axis, .numbers = {index}});
}

Selection Selection::take(int axis, const Indices& indices) const {
  return then({.kind = Step::Kind::take, .axis = axis, .numbers = indices});
}

Selection Selection::permute(const Indices& axes) const {
  return then({.kind = Step::Kind::permute, .numbers = axes});
}

Selection Selection::reshape(const Shape& new_shape) const {
  return then({.kind = Step::Kind::reshape, .numbers = new_shape});
}

Selection Selection::view(DType new_dtype) const {
  return then({.kind = Step::Kind::view, .dtype = new_dtype});
}

Selection Selection::pieces(const Indices& offsets, const Indices& lengths) const {
  return then({.kind = Step::Kind::pieces, .numbers = offsets, .lengths = lengths});
}

Selection Selection::shared() const {
  Selection next = *this;
  next.owner_steps = steps.size();
  return next;
}

Selection tensor_at(std::int64_t address, Shape shape, DType dtype, Indices strides) {
  return {.shape = std::move(shape), .dtype = dtype, .tensors = {{address, std::move(strides)}}};
}

Selection list_at(std::vector<Placement> tensors, Shape shape, DType dtype) {
  return {.shape = std::move(shape), .dtype = dtype, .tensors = std::move(tensors), .is_list = true};
}

std::ostream& operator<<(std::ostream& out, const Selection& selection) {
  const std::string type = fmt::format("{}, DType::{}", braced(selection.shape), to_string(selection.dtype));
  if (selection.is_list) {
    out << "list_at({";
    for (const Placement& tensor : selection.tensors) {
      out << fmt::format("{{{}, {}}}, ", tensor.address, braced(tensor.strides));
    }
    out << "}, " << type << ")";
  } else {
    const Placement& tensor = selection.tensors.front();
    out << fmt::format("tensor_at({}, {}, {})", tensor.address, type, braced(tensor.strides));
  }
  for (const Step& step : selection.before_sharing()) out << describe(step);
  out << ".shared()";
  for (const Step& step : selection.after_sharing()) out << describe(step);
  return out;
}

}  // namespace peerlane::test
