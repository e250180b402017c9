#pragma once

#include <cstdint>
#include <random>

#include "support/arena.hpp"
#include "support/reference.hpp"

namespace peerlane::test {

/// Draws valid views of an arena. Some of them are empty, repeat bytes or overlap each other.
class RandomViews {
 public:
  struct Pair {
    Selection dst;
    Selection src;
  };

  RandomViews(std::uint64_t seed, ArenaSize arena) : engine_(seed), arena_(arena) {}

  /// A chain of calls on a strided tensor, or on a list of them.
  Selection view();
  /// Two views of one shape and dtype.
  Pair pair();
  /// Two views of one shape and dtype, cut from the same tensors.
  Pair related_pair();

 private:
  std::int64_t between(std::int64_t low, std::int64_t high);
  bool one_in(int count) { return between(1, count) == 1; }
  Indices order_of(std::int64_t count) { return scattered(count, count, engine_()); }

  DType dtype();
  Indices strides(const Shape& shape, DType dtype);
  Placement place(const Shape& shape, DType dtype, const Indices& strides);
  Selection tensors(Shape shape, DType dtype);
  Selection chain(Selection selection);
  std::optional<Step> step(const Reference& current);
  Step slice(int axis, std::int64_t extent);
  Step take(int axis, std::int64_t extent);
  Step reshape(std::int64_t elements);
  Step pieces(std::int64_t nbytes);
  Pair as_equal_bytes(const Selection& a, const Selection& b);

  std::mt19937_64 engine_;
  ArenaSize arena_;
};

}  // namespace peerlane::test
