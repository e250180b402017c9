#pragma once

// Undoes what terminals, editors and bug trackers do to a tool's output.

#include <string>
#include <string_view>
#include <vector>

namespace peerlane::topology {

/// A line of a dump, or all of it if `line` is 0.
struct Place {
  std::string name;
  int line = 0;

  /// Where `text`, which starts here, has reached at that offset.
  Place after(std::string_view text, std::size_t offset) const;

  /// Such as "topo.txt, line 3".
  std::string spelled() const;

  /// Throws `std::invalid_argument`.
  [[noreturn]] void reject(std::string_view cause) const;
  /// Unless the cause is empty.
  void reject_any(std::string_view cause) const;
};

/// UTF-8 with plain newlines, blanks, dashes and quotes, and without colour codes. Lines keep their numbers.
std::string clean_text(std::string_view bytes, const std::string& name);

struct Word {
  std::string text;
  int line = 0;
  bool starts_line = false;
  /// If the word touches the end of its line, the length of that line. A terminal may have cut it there.
  std::size_t edge = 0;
  bool indented = false;  ///< Something lies between it and the start of its line.
};

/// Splits clean text at blanks, and at the marks of tables and quotations.
std::vector<Word> words_of(std::string_view text, const std::string& name);

}  // namespace peerlane::topology
