#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

namespace peerlane::layout {

/// Counts the offsets that are worked out for some views, before they are. A few bytes from a peer can ask
/// for millions, again and again.
class Effort {
 public:
  Effort() = default;
  explicit Effort(std::int64_t limit) : limit_(limit) {}

  /// Throws `Unsupported` beyond the limit.
  void spend(std::int64_t offsets);
  /// For a table whose entries each come from that many dims. It also throws if no table may be so large.
  void spend_on_table(std::int64_t entries, std::size_t dims = 1);

  std::int64_t spent() const { return spent_; }

 private:
  std::int64_t limit_ = std::numeric_limits<std::int64_t>::max();
  std::int64_t spent_ = 0;
};

}  // namespace peerlane::layout
