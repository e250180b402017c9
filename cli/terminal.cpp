#include "terminal.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <sstream>

namespace peerlane::cli {
namespace {

/// Of the character at the start of the text, if that is UTF-8 and no control. Otherwise 0.
std::size_t printable_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  const std::size_t length = std::countl_one(first);
  if (length == 0) return std::isprint(first) != 0 || first == '\n' ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = first & (0xff >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  // Below the first of these are further controls, and below the others longer spellings of the same.
  constexpr std::array<char32_t, 3> lowest{0xa0, 0x800, 0x10000};
  return code >= lowest[length - 2] && (code < 0xd800 || code > 0xdfff) && code <= 0x10ffff ? length : 0;
}

}  // namespace

std::string harmless(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    shown += length == 0 ? "?" : text.substr(0, length);
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return shown;
}

std::string styled(std::string_view text, Style style) {
  static const bool wanted = isatty(STDOUT_FILENO) && std::getenv("NO_COLOR") == nullptr;
  if (!wanted || style == Style::plain) return std::string(text);
  return fmt::format("\033[{}m{}\033[0m", static_cast<int>(style), text);
}

std::size_t width_of(std::string_view text) {
  return std::ranges::count_if(text, [](char c) { return (c & 0xc0) != 0x80; });
}

std::string wrapped(std::string_view text, std::size_t indent) {
  constexpr std::size_t last_column = 110;
  std::istringstream words{std::string(text)};
  std::string lines;
  std::size_t column = indent;
  for (std::string word; words >> word; lines += word, column += width_of(word)) {
    word = harmless(word);
    if (lines.empty()) continue;
    if (++column + width_of(word) <= last_column) {
      lines += ' ';
    } else {
      lines.append("\n").append(indent, ' ');
      column = indent;
    }
  }
  return lines;
}

std::vector<std::size_t> Table::widths() const {
  std::vector<std::size_t> widths(rows_.front().size());
  for (std::size_t column = 0; column < widths.size(); ++column) {
    std::size_t& width = widths[column];
    for (std::size_t row = 1; row < rows_.size(); ++row)
      width = std::max(width, width_of(rows_[row].at(column).text));
    if (width > 0) width = std::max(width, width_of(rows_.front()[column].text));
  }
  return widths;
}

std::size_t Table::filled_columns() const {
  return std::ranges::count_if(widths(), [](std::size_t width) { return width > 0; });
}

void Table::print() const {
  const std::vector<std::size_t> widths = this->widths();
  for (const Row& row : rows_) {
    std::string line;
    for (std::size_t column = 0; column < widths.size(); ++column) {
      if (widths[column] == 0) continue;
      const auto& [text, style] = row[column];
      const std::string gap(widths[column] - width_of(text), ' ');
      const std::string shown =
          text.empty() ? "" : styled(harmless(text), &row == &rows_.front() ? Style::bold : style);
      line += (align_ == Align::right && column > 0 ? gap + shown : shown + gap) + "  ";
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

void print_grid(std::string_view title, const std::vector<std::string>& rows,
                const std::vector<std::string>& columns,
                const std::function<Table::Cell(std::size_t row, std::size_t column)>& cell_at) {
  Table table(Table::Align::right);
  Table::Row heading{{""}};
  for (const std::string& column : columns) heading.push_back({column});
  table.add(heading);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    Table::Row cells{{rows[row], Style::bold}};
    for (std::size_t column = 0; column < columns.size(); ++column) cells.push_back(cell_at(row, column));
    table.add(cells);
  }
  fmt::print("\n{}\n", styled(title, Style::bold));
  table.print();
}

}  // namespace peerlane::cli
