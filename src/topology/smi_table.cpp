#include "topology/smi_table.hpp"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "topology/limits.hpp"
#include "topology/model.hpp"
#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

/// How many lines of other text may lie within a table: wrapped parts, rules, or another process's log.
constexpr int widest_gap = 8;

constexpr auto named_cells = std::to_array<std::pair<std::string_view, Cell>>({
    {"X", LinkClass::self},
    {"PIX", LinkClass::pix},
    {"PSB", LinkClass::pix},  // A switch on the board, in some old drivers.
    {"PXB", LinkClass::pxb},
    {"PHB", LinkClass::phb},
    {"NODE", LinkClass::node},
    {"SYS", LinkClass::sys},
    {"SOC", LinkClass::sys},
    {"C2C", LinkClass::unknown},
    {"OK", PeerStatus::ok},
    {"CNS", PeerStatus::chipset_not_supported},
    {"GNS", PeerStatus::gpu_not_supported},
    {"TNS", PeerStatus::topology_not_supported},
    {"DR", PeerStatus::disabled_by_registry},
    {"NS", PeerStatus::not_supported},
    {"U", PeerStatus::unknown},
});

bool is_gpu(std::string_view word) { return number_after("GPU", word).has_value(); }

/// "GPU0", "NIC0", or the name of an RDMA device, which older drivers print.
bool is_label(std::string_view word) {
  if (word.size() > limits::id_bytes.most) return false;
  const std::string text = lower(word);
  return text.front() >= 'a' && text.find_first_of("0123456789") != std::string::npos &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") == std::string::npos &&
         !parse_cell(word);
}

std::string canonical_label(const std::string& word) {
  if (const auto number = number_after("GPU", word)) return gpu_id(*number);
  if (const auto number = number_after("NIC", word)) return "NIC" + std::to_string(*number);
  return word;
}

/// Could be an affinity, or a piece of one.
bool is_affinity(std::string_view word) {
  return word.find_first_not_of("0123456789,-N/A") == std::string_view::npos;
}

bool is_whole_affinity(std::string_view word) {
  const bool has_leading_zero = word.starts_with('0') && number_after("", word.substr(1, 1));
  return word == "N/A" || (is_range_list(word) && !has_leading_zero);
}

bool is_heading(std::string_view word) {
  constexpr std::array headings{"CPU", "NUMA", "GPU", "Affinity", "ID"};
  return std::ranges::any_of(headings, [&](const char* heading) { return same_letters(word, heading); });
}

std::size_t most_affinities(const Table& table) { return table.header.empty() ? 3 : table.tail_columns; }

/// "0-3" at the end of a line and "1" on the next are one affinity if a terminal wrapped them, and two if an
/// editor did. The rows that can be read in one way only tell how many there are.
void settle_tails(Table& table, bool breaks_words) {
  const auto fits = [&](const std::vector<std::string>& tail) {
    return tail.size() <= most_affinities(table) && std::ranges::all_of(tail, is_whole_affinity);
  };
  std::set<std::size_t> sizes;
  std::vector<Row*> doubtful;
  for (Row& row : table.rows) {
    if (row.tail.empty() || !is_gpu(row.label)) continue;
    if (row.tail != row.pieces && fits(row.tail) == fits(row.pieces)) {
      doubtful.push_back(&row);
      continue;
    }
    if (fits(row.pieces)) row.tail = row.pieces;
    sizes.insert(row.tail.size());
  }
  for (Row* row : doubtful) {
    if (sizes == std::set{row->pieces.size()}) row->tail = row->pieces;
    const bool is_settled = sizes.empty() ? breaks_words : sizes == std::set{row->tail.size()};
    if (!is_settled || !fits(row->tail)) table.has_doubtful_tails = true;
  }
}

class Finder {
 public:
  Finder(std::span<const Word> words, const std::string& name) : words_(words), name_(name) {}

  std::vector<Table> tables() {
    std::vector<Table> found;
    for (std::size_t at = 0; at < words_.size(); ++at) {
      if (!is_gpu(word_at(at).text) || !starts_row(at)) continue;
      Table table;
      const std::size_t start = find_header(at);
      table.line = word_at(start).line;
      find_wrapping(start, at);
      read_header(table, start, at);
      const std::size_t end = read_rows(table, at);
      if (!is_plausible(table)) continue;
      settle_tails(table, breaks_word(start, at));
      table.before = words_.subspan(free_from_, start - free_from_);
      table.after = words_.subspan(end);
      if (!found.empty()) found.back().after = table.before;
      check(limits::readings, found.size() + 1, table.line);
      found.push_back(std::move(table));
      free_from_ = end;
      at = end - 1;
    }
    return found;
  }

 private:
  void check(const Limit& limit, std::size_t count, int line) const {
    if (count > limit.most) Place{name_, line}.reject(limit.excess(count));
  }

  /// Each word that may begin a table has its neighbourhood searched, and on one endless line that is
  /// everything.
  const Word& word_at(std::size_t at) const {
    constexpr std::size_t bytes_a_look = 16;
    const Word& word = words_[at];
    check(limits::looks, looks_ += 1 + word.text.size() / bytes_a_look, word.line);
    return word;
  }

  /// A legend's "SYS = ..." is none.
  bool is_cell(std::size_t at) const {
    return at < words_.size() && parse_cell(word_at(at).text) &&
           (at + 1 == words_.size() || word_at(at + 1).text != "=");
  }

  bool is_legend(std::size_t at) const { return word_at(at).text.starts_with("Legend"); }

  bool on_same_line(std::size_t at) const { return at < words_.size() && !word_at(at).starts_line; }

  /// The first cell may be a damaged one, which is then reported rather than taken for other text.
  bool starts_row(std::size_t at) const {
    if (!on_same_line(at + 1) || !is_label(word_at(at).text)) return false;
    const bool is_numbered = is_gpu(word_at(at).text) || number_after("NIC", word_at(at).text);
    return is_cell(at + 1) || (is_numbered && on_same_line(at + 2) && is_cell(at + 2) &&
                               !is_label(word_at(at + 1).text) && !on_same_line(at));
  }

  bool line_has_row(std::size_t at) const {
    do {
      if (starts_row(at)) return true;
    } while (on_same_line(++at));
    return false;
  }

  std::size_t next_line(std::size_t at) const {
    while (on_same_line(++at)) continue;
    return at;
  }

  /// Takes the word at `at`, with its other half if a terminal broke it at the end of the line.
  std::string take(std::size_t& at) const {
    const Word& word = word_at(at++);
    if (wrap_width_ == 0 || word.edge < wrap_width_ || at == words_.size()) return word.text;
    const Word& next = word_at(at);
    if (next.indented || next.line != word.line + 1 || line_has_row(at)) return word.text;
    // The line may also have ended between two words.
    const auto is_in_header = [](const std::string& text) { return is_label(text) || is_heading(text); };
    const bool are_whole = parse_cell(word.text) ? !parse_cell(word.text + next.text)
                                                 : is_in_header(word.text) && is_in_header(next.text);
    return are_whole ? word.text : word.text + word_at(at++).text;
  }

  /// Whether the end of a line falls within one of the header's words.
  bool breaks_word(std::size_t header, std::size_t first_row) const {
    for (std::size_t at = header; at < first_row;) {
      const std::string& piece = word_at(at).text;
      if (take(at) != piece) return true;
    }
    return false;
  }

  /// The nearest run of GPUs' labels above the first row, or else that row.
  std::size_t find_header(std::size_t first_row) const {
    const Word& row = word_at(first_row);
    std::size_t start = first_row;
    for (std::size_t at = first_row; at-- > free_from_ && word_at(at).line + widest_gap >= row.line;) {
      if (!is_gpu(word_at(at).text) || (at > free_from_ && is_gpu(word_at(at - 1).text))) continue;
      if (same_letters(word_at(at).text, row.text)) return at;
      if (start == first_row && at + 1 < first_row && is_gpu(word_at(at + 1).text)) start = at;
    }
    return start;
  }

  /// A wrapped table has lines between its header and its first row, or between its first two rows.
  void find_wrapping(std::size_t header, std::size_t first_row) {
    const std::size_t below_header = next_line(header);
    const std::size_t below_row = next_line(first_row);
    is_wrapped_ =
        (below_header < first_row && !line_has_row(below_header) &&
         word_at(below_header).text.find_first_not_of("-:=") != std::string::npos) ||
        (below_row < words_.size() && !line_has_row(below_row) && is_affinity(word_at(below_row).text));
    wrap_width_ = 0;
    for (std::size_t at = header; is_wrapped_ && at < words_.size() && !is_legend(at); ++at) {
      if (word_at(at).line > word_at(first_row).line + widest_gap) break;
      wrap_width_ = std::max(wrap_width_, word_at(at).edge);
    }
  }

  void read_header(Table& table, std::size_t start, std::size_t first_row) const {
    // The first row's line may begin with a log's prefix.
    std::size_t end = first_row;
    while (end > start && on_same_line(end)) --end;
    if (end == start) end = first_row;
    bool in_labels = true;
    for (std::size_t at = start; at < end;) {
      const std::string word = take(at);
      in_labels = in_labels && is_label(word);
      if (in_labels) table.header.push_back(canonical_label(word));
      check(limits::devices, table.header.size(), table.line);
      if (same_letters(word, "Affinity") || same_letters(word, "ID")) ++table.tail_columns;
    }
  }

  Row read_row(const Table& table, std::size_t& at) const {
    Row row{.label = canonical_label(word_at(at).text),
            .line = word_at(at).line,
            .cells = {},
            .tail = {},
            .pieces = {}};
    for (++at; at < words_.size() && !starts_row(at);) {
      if (word_at(at).starts_line) {
        const bool lacks_cells = row.tail.empty() && row.cells.size() < table.header.size();
        const bool lacks_tail = is_wrapped_ && is_gpu(row.label) &&
                                row.tail.size() < most_affinities(table) && is_affinity(word_at(at).text);
        const bool is_next = word_at(at).line <= word_at(at - 1).line + 1 && !line_has_row(at);
        if (!is_next || !(lacks_cells ? is_cell(at) : lacks_tail)) break;
      }
      if (is_legend(at)) break;
      std::size_t piece = at;
      std::string word = take(at);
      (row.tail.empty() && parse_cell(word) ? row.cells : row.tail).push_back(std::move(word));
      for (; !row.tail.empty() && piece < at; ++piece) row.pieces.push_back(word_at(piece).text);
    }
    return row;
  }

  bool starts_header(std::size_t at) const {
    return is_gpu(word_at(at).text) && on_same_line(at + 1) && is_gpu(word_at(at + 1).text);
  }

  /// Returns where the table ends.
  std::size_t read_rows(Table& table, std::size_t at) const {
    table.rows.push_back(read_row(table, at));
    std::size_t end = at;
    while (at < words_.size() && word_at(at).line <= word_at(end - 1).line + widest_gap) {
      if (is_legend(at) || starts_header(at)) break;
      if (!starts_row(at)) {
        ++at;
        continue;
      }
      Row row = read_row(table, at);
      const bool is_prose = std::ranges::count(table.header, row.label) == 0 && ends_in_words(row) &&
                            row.cells.size() < table.rows.front().cells.size();
      if (is_prose || find_by(table.rows, &Row::label, row.label) != nullptr) break;
      table.rows.push_back(std::move(row));
      check(limits::devices, table.rows.size(), table.line);
      end = at;
    }
    return end;
  }

  /// Tells a table from a sentence such as "GPU0 SYS GPU1".
  static bool is_plausible(const Table& table) {
    if (table.tail_columns > 0 || (table.header.size() > 1 && table.rows.size() > 1)) return true;
    const Row& first = table.rows.front();
    if (first.cells.size() < 2 && ends_in_words(first)) return false;
    return !first.cells.empty() && same_letters(first.cells.front(), "X") &&
           (!table.header.empty() || table.rows.size() > 1);
  }

  std::span<const Word> words_;
  const std::string& name_;
  mutable std::size_t looks_ = 0;
  std::size_t free_from_ = 0;  ///< The first word that belongs to no table yet.
  bool is_wrapped_ = false;
  std::size_t wrap_width_ = 0;
};

}  // namespace

std::optional<Cell> parse_cell(std::string_view word) {
  if (const auto links = number_after("NV", word); links && *links > 0 && *links <= max_nvlinks)
    return *links;
  for (const auto& [name, cell] : named_cells) {
    if (same_letters(word, name)) return cell;
  }
  return std::nullopt;
}

bool ends_in_words(const Row& row) { return !row.tail.empty() && !is_affinity(row.tail.front()); }

std::vector<Table> find_tables(std::span<const Word> words, const std::string& name) {
  return Finder(words, name).tables();
}

}  // namespace peerlane::topology
