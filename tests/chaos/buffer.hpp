#pragma once

#include <optional>

#include "chaos/dice.hpp"
#include "chaos/tally.hpp"
#include "support/arena.hpp"

namespace peerlane::test::chaos {

/// The shape of a paged view. Each side of a transfer scatters the pages in its own way.
struct Pages {
  static Pages draw(Dice& dice);

  std::int64_t count = 0;
  std::int64_t bytes_each = 0;

  std::int64_t bytes() const { return count * bytes_each; }
};

/// Memory of a random kind, all of it poison but the pages that are in use. So every stray or late write
/// shows, sooner or later. Its checks throw `std::logic_error`.
class Buffer {
 public:
  Buffer(Context& context, const Settings& settings, Tally& tally, Dice& dice);

  /// Checks for late writes, and picks the pages for the next transfer.
  View select(Pages pages, Dice& dice);
  void write(const Bytes& contents);
  /// Of the pages. Checks what lies between them.
  Bytes read();
  /// Once nothing may touch the pages any more.
  void poison();
  /// Checks all of it.
  void check_poison();

  /// The next `select` registers the memory again.
  Region give_up_region();

 private:
  Bytes read(std::int64_t bytes);
  std::int64_t extent() const;

  Context& context_;
  Tally& tally_;
  Memory memory_;
  Arena arena_;
  std::optional<Region> region_;
  Pages pages_;
  Indices places_;
};

}  // namespace peerlane::test::chaos
