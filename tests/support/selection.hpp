#pragma once

#include <cstdint>
#include <ostream>
#include <span>
#include <tuple>
#include <vector>

#include "peerlane/view.hpp"
#include "support/bytes.hpp"

namespace peerlane::test {

/// One call on a view, as data.
struct Step {
  enum class Kind { slice, select, take, permute, reshape, view, pieces };

  Kind kind{};
  int axis = 0;
  Indices numbers{};
  Indices lengths{};  ///< Of pieces.
  DType dtype{};

  /// Makes that call on a `View` or a `Reference`.
  template <class Subject>
  Subject operator()(const Subject& subject) const {
    switch (kind) {
      case Kind::slice:
        return subject.slice(axis, numbers[0], numbers[1], numbers[2]);
      case Kind::select:
        return subject.select(axis, numbers[0]);
      case Kind::take:
        return subject.take(axis, numbers);
      case Kind::permute:
        return subject.permute({numbers.begin(), numbers.end()});
      case Kind::reshape:
        return subject.reshape(numbers);
      case Kind::view:
        return subject.view(dtype);
      case Kind::pieces:
        return subject.pieces(numbers, lengths);
    }
    return subject;
  }

  friend auto fields(Step& s) { return std::tie(s.kind, s.axis, s.numbers, s.lengths, s.dtype); }
};

template <class Subject>
Subject apply_steps(Subject subject, std::span<const Step> steps) {
  for (const Step& step : steps) subject = step(subject);
  return subject;
}

/// Where a tensor lies in an `Arena`.
struct Placement {
  std::int64_t address = 0;
  Indices strides{};  ///< In bytes. Empty means row-major.

  friend auto fields(Placement& p) { return std::tie(p.address, p.strides); }
};

/// The recipe for a view: tensors in an `Arena`, and the calls to make on them. The same recipe can be
/// followed by the library, in any process, and by the reference.
struct Selection {
  Shape shape{};  ///< Of each tensor.
  DType dtype{};
  std::vector<Placement> tensors{};
  bool is_list = false;
  std::vector<Step> steps{};
  /// If the view is far, its owner takes this many steps before sharing, and the peer takes the rest.
  std::size_t owner_steps = 0;

  Selection then(Step step) const;
  Selection slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;
  Selection select(int axis, std::int64_t index) const;
  Selection take(int axis, const Indices& indices) const;
  Selection permute(const Indices& axes) const;
  Selection reshape(const Shape& new_shape) const;
  Selection view(DType new_dtype) const;
  Selection pieces(const Indices& offsets, const Indices& lengths) const;
  /// Gives the steps so far to the owner.
  Selection shared() const;

  std::span<const Step> before_sharing() const { return std::span(steps).first(owner_steps); }
  std::span<const Step> after_sharing() const { return std::span(steps).subspan(owner_steps); }

  friend auto fields(Selection& s) {
    return std::tie(s.shape, s.dtype, s.tensors, s.is_list, s.steps, s.owner_steps);
  }
};

Selection tensor_at(std::int64_t address, Shape shape, DType dtype = DType::uint8, Indices strides = {});
Selection list_at(std::vector<Placement> tensors, Shape shape, DType dtype = DType::uint8);

/// Prints the expression that builds it, so that a random failure can be pasted into a test.
std::ostream& operator<<(std::ostream& out, const Selection& selection);

}  // namespace peerlane::test
