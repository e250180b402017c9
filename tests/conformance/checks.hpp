#pragma once

#include "conformance/shapes.hpp"
#include "support/link.hpp"

namespace peerlane::test {

/// Makes a copy over a link, on fresh random bytes, and holds both arenas against the reference.
class Checks {
 public:
  Checks(Link& link, Lane lane, bool is_fallback = false)
      : link_(link), lane_(lane), is_fallback_(is_fallback) {}

  void copy(const CopyShape& shape, Direction direction);
  /// Starts it twice.
  void plan(const CopyShape& shape, Direction direction);
  /// The far side looks at its memory the moment that the notice comes, and then overwrites it.
  void notice(const CopyShape& shape, Direction direction);

 private:
  Link& link_;
  Lane lane_;
  bool is_fallback_;
  std::uint64_t seed_ = 0;
};

}  // namespace peerlane::test
