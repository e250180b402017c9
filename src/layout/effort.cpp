#include "layout/effort.hpp"

#include <fmt/core.h>

#include "layout/layout.hpp"
#include "peerlane/error.hpp"

namespace peerlane::layout {

void Effort::spend(std::int64_t offsets) {
  if (offsets > limit_ - spent_) {
    throw Unsupported(
        fmt::format("these views together need more separate offsets than the limit of {}; subscript before "
                    "reshaping, or use fewer at a time",
                    limit_));
  }
  spent_ += offsets;
}

void Effort::spend_on_table(std::int64_t entries, std::size_t dims) {
  // Each dim takes a division, and no ordinary view has this many.
  constexpr std::size_t dims_that_count_again = 8;
  check_table_size(entries);
  spend(entries * static_cast<std::int64_t>(1 + dims / dims_that_count_again));
}

}  // namespace peerlane::layout
