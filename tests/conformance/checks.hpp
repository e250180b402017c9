#pragma once

#include "conformance/shapes.hpp"
#include "support/link.hpp"

namespace peerlane::test {

/// Makes a copy over a link, on fresh random bytes, and holds both arenas against the reference.
class Checks {
 public:
  /// Without a lane, any will do.
  Checks(Link& link, std::optional<Lane> lane, bool is_fallback = false)
      : link_(link), lane_(lane), is_fallback_(is_fallback) {}

  void copy(const CopyShape& shape, Direction direction);
  /// Starts it twice.
  void plan(const CopyShape& shape, Direction direction);
  /// The far side looks at its memory the moment that the notice comes, and then overwrites it.
  void notice(const CopyShape& shape, Direction direction);
  /// Copies every shape both ways, and some as plans and with notices.
  void every_shape();
  /// Copies nearly all of a single slab both ways, in scattered rows of one length. The link must be filled.
  void rows(std::int64_t length, std::int64_t gap);

  /// Those of the copies that `rows` has made.
  const std::vector<Route>& row_routes() const { return row_routes_; }

 private:
  void expect_lane(const Route& route) const;

  Link& link_;
  std::optional<Lane> lane_;
  bool is_fallback_;
  std::uint64_t seed_ = 0;
  std::vector<Route> row_routes_;
};

}  // namespace peerlane::test
