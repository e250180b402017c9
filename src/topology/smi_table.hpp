#pragma once

// Finds the tables of `nvidia-smi topo` among other text. Columns are told by order, never by position.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "peerlane/hardware.hpp"
#include "topology/text.hpp"

namespace peerlane::topology {

/// A number of NVLinks, another class, or what `topo -p2p` prints.
using Cell = std::variant<int, LinkClass, PeerStatus>;

std::optional<Cell> parse_cell(std::string_view word);

struct Row {
  std::string label;
  int line = 0;
  std::vector<std::string> cells;
  std::vector<std::string> tail;    ///< What follows the cells: the affinities.
  std::vector<std::string> pieces;  ///< The same, if no line's end broke a word.
};

/// True if what follows the cells is no affinity.
bool ends_in_words(const Row& row);

struct Table {
  int line = 0;
  std::vector<std::string> header;  ///< The devices in it. None if it was left out.
  std::size_t tail_columns = 0;
  std::vector<Row> rows;
  bool has_doubtful_tails = false;  ///< Wrapping has left two ways to read them.
  std::span<const Word> before;     ///< From the end of the previous table.
  std::span<const Word> after;      ///< Up to the next.
};

/// Throws `std::invalid_argument` beyond a limit.
std::vector<Table> find_tables(std::span<const Word> words, const std::string& name);

}  // namespace peerlane::topology
