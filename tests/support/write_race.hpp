#pragma once

// A peer that keeps writing to memory which its owner is about to take back and poison. The puts go to every
// second byte: that is so much slower than poisoning that a put which is not fenced has most of its writes
// still ahead.

#include <functional>
#include <optional>
#include <string>

#include "support/link.hpp"

namespace peerlane::test {

constexpr std::uint8_t payload = 0xaa;
constexpr std::uint8_t poison = 0x5c;
/// Transfers in flight, each with a row of its own.
constexpr std::int64_t race_depth = 4;

/// Enough to keep a copy of every second byte busy for a while.
std::int64_t race_row_bytes(const Wiring& wiring);
/// `race_depth` such rows, which fill an arena of `race_arena`.
Selection race_rows(const Wiring& wiring);
ArenaSize race_arena(const Wiring& wiring);

testing::AssertionResult holds_only(const Bytes& bytes, std::uint8_t value);

/// Here the near site owns the memory, and the far one writes to it.
class WriteRace : public WiredTest {
 protected:
  /// How a put fails once the race is over.
  enum class Ending { revoked, lost };

  void SetUp() override;
  /// Replaces both sites.
  void begin(const Options& options = {});

  Site& owner() { return link_->near; }
  FarSite& writer() { return link_->far; }
  Region target() { return owner().region(race_rows(GetParam())); }

  /// Returns at a moment that varies from round to round.
  void start_writing(const std::string& token, int round);

  /// Poisons the memory as soon as `fence` returns, and thaws the writer: afterwards, unless `fence` says
  /// that the memory is still in use.
  void poison_behind_frozen_writer(const std::function<void(Seconds limit)>& fence);

  /// Stops the writer. Once its puts are all done, anything that they could write has been written.
  void expect_only_poison(Ending ending);

 private:
  std::optional<Link> link_;
};

}  // namespace peerlane::test
