#pragma once

// Text for people, on standard output.

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace peerlane::cli {

/// The numbers are those of ANSI's escape sequences.
enum class Style { plain = 0, bold = 1, faint = 2, red = 31, green = 32, yellow = 33, cyan = 36 };

/// With '?' for each control character but a newline, and for each byte that is not UTF-8.
std::string harmless(std::string_view text);

/// Unchanged unless standard output is a terminal and `NO_COLOR` is unset.
std::string styled(std::string_view text, Style style);

/// The columns that UTF-8 text takes.
std::size_t width_of(std::string_view text);

/// Breaks the text between words, for a start in column `indent`. The result is harmless.
std::string wrapped(std::string_view text, std::size_t indent);

/// Columns that are as wide as their widest cell. The first row is the heading.
class Table {
 public:
  enum class Align { left, right };
  struct Cell {
    std::string text;
    Style style = Style::plain;
  };
  using Row = std::vector<Cell>;

  /// The first column is always aligned to the left.
  explicit Table(Align align = Align::left) : align_(align) {}

  void add(Row row) { rows_.push_back(std::move(row)); }

  /// The columns that have something under their heading.
  std::size_t filled_columns() const;

  /// Leaves out the other columns.
  void print() const;

 private:
  std::vector<std::size_t> widths() const;

  Align align_;
  std::vector<Row> rows_;
};

/// An empty line, the title, and a cell for each row and column.
void print_grid(std::string_view title, const std::vector<std::string>& rows,
                const std::vector<std::string>& columns,
                const std::function<Table::Cell(std::size_t row, std::size_t column)>& cell_at);

}  // namespace peerlane::cli
