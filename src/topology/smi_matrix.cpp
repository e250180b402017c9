#include <fmt/core.h>

#include <algorithm>

#include "os/log.hpp"
#include "topology/limits.hpp"
#include "topology/reading.hpp"
#include "topology/smi_table.hpp"
#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

bool is_gpu(std::string_view label) { return number_after("GPU", label).has_value(); }

bool has_word(std::span<const Word> words, std::string_view text) {
  return std::ranges::any_of(words, [&](const Word& word) { return word.text == text; });
}

/// The capability that the command above a `-p2p` table asked for. The table itself does not say.
PeerStatus PairFacts::*capability_of(const Table& table) {
  constexpr int nearby_lines = 6;
  std::string letters;
  int line = 0;
  for (std::size_t i = 0; i + 1 < table.before.size(); ++i) {
    const Word& flag = table.before[i];
    if ((flag.text != "-p2p" && flag.text != "--p2pstatus") || flag.line + nearby_lines < table.line)
      continue;
    if (flag.line != std::exchange(line, flag.line)) letters.clear();
    letters += table.before[i + 1].text.substr(0, table.before[i + 1].text.find_first_of(":)<."));
  }
  if (letters == "r") return &PairFacts::read;
  if (letters == "w") return &PairFacts::write;
  if (letters == "a") return &PairFacts::atomics;
  if (letters == "n") return &PairFacts::over_nvlink;
  if (letters == "p") return &PairFacts::over_pcie;
  return &PairFacts::access;
}

/// Checks one table, and turns it into facts.
class Matrix {
 public:
  Matrix(const Table& table, std::string name)
      : table_(table), name_(std::move(name)), labels_(table.header) {
    for (const std::string& label : table.header) {
      if (std::ranges::count(table.header, label) > 1) {
        at(table.line).reject(fmt::format("the header has {} twice", label));
      }
    }
    for (const Row& row : table.rows) {
      if (std::ranges::count(labels_, row.label) == 0) labels_.push_back(row.label);
    }
    for (const Row& row : table.rows) check(row);
  }

  Reading read() {
    add_devices();
    at(table_.line).reject_any(excess_in(model_));
    if (is_peer_table_) {
      add_statuses();
    } else {
      add_classes();
      add_affinities();
    }
    return {.place = at(table_.line), .model = std::move(model_), .lists_every_gpu = true};
  }

 private:
  Place at(int line) const { return {name_, line}; }

  /// True if the row stops early, with nothing after it but part of a cell or an ellipsis.
  bool is_cut(const Row& row) const {
    if (row.cells.size() >= (table_.header.empty() ? labels_ : table_.header).size()) return false;
    if (row.tail.empty()) return true;
    constexpr std::string_view beginnings = " NV PI PX PH NOD SY SO CN GN TN O D ... [...] ";
    return row.tail.size() == 1 && beginnings.find(" " + row.tail[0]) != std::string_view::npos;
  }

  void check(const Row& row) {
    const std::size_t count = row.cells.size();
    const std::size_t wanted = table_.header.empty() ? labels_.size() : table_.header.size();
    if (count != wanted && count != labels_.size() && !is_cut(row)) {
      if (count < wanted && ends_in_words(row)) {
        at(row.line).reject(fmt::format("'{}', from {} to {}, is no link class or peer status that is known",
                                        os::printable(row.tail[0]), row.label, labels_[count]));
      }
      at(row.line).reject(
          fmt::format("the row of {} has {} cells, and the table has {} devices; paste it again, whole",
                      row.label, count, wanted));
    }
    for (std::size_t column = 0; column < count; ++column) {
      const Cell cell = *parse_cell(row.cells[column]);
      const bool is_self = cell == Cell(LinkClass::self);
      if (is_self != (labels_[column] == row.label)) {
        at(row.line).reject(fmt::format("the row of {} has {} under {}, so its cells are out of place",
                                        row.label, row.cells[column], labels_[column]));
      }
      if (is_self) continue;
      (std::holds_alternative<PeerStatus>(cell) ? is_peer_table_ : is_class_table_) = true;
      has_nvlinks_ = has_nvlinks_ || std::holds_alternative<int>(cell);
      if (is_peer_table_ && is_class_table_) {
        at(row.line).reject(
            fmt::format("'{}' mixes link classes and peer statuses in one table", row.cells[column]));
      }
    }
  }

  /// Null where the table was cut.
  const std::string* printed(std::size_t from, std::size_t to) const {
    const Row* row = find_by(table_.rows, &Row::label, labels_[from]);
    return row != nullptr && to < row->cells.size() ? &row->cells[to] : nullptr;
  }

  [[noreturn]] void reject_lost(std::size_t from, std::size_t to) const {
    const Row* row = find_by(table_.rows, &Row::label, labels_[from]);
    at((row != nullptr ? *row : table_.rows.back()).line)
        .reject(fmt::format("the table is cut short, and has nothing from {} to {}; paste it again, whole",
                            labels_[from], labels_[to]));
  }

  /// A class is printed twice, so one of the two will do, and they must agree.
  const std::string* agreed(std::size_t a, std::size_t b) const {
    const std::string* one = printed(a, b);
    const std::string* other = printed(b, a);
    if (one == nullptr || other == nullptr) return one != nullptr ? one : other;
    if (parse_cell(*one) == parse_cell(*other)) return one;
    const Row& row = *find_by(table_.rows, &Row::label, labels_[a]);
    const bool lost_a_digit = row.tail.empty() && one == &row.cells.back() && other->starts_with(*one) &&
                              (is_cut(row) || table_.tail_columns == 0);
    if (lost_a_digit) return other;
    at(find_by(table_.rows, &Row::label, labels_[b])->line)
        .reject(fmt::format("{} to {} is {}, but line {} has {} for the way back", labels_[b], labels_[a],
                            *other, row.line, *one));
  }

  void add_devices() {
    std::map<std::string, std::string> names = names_in_legend();
    for (const std::string& label : labels_) {
      if (is_gpu(label)) {
        model_.gpus.emplace_back().id = label;
      } else if (!number_after("NVMe", label)) {
        Nic& nic = model_.nics.emplace_back();
        nic.id = label;
        nic.name = number_after("NIC", label) ? names[lower(label) + ":"] : label;
        nic.rdma = true;  // nvidia-smi lists no others.
      }
    }
  }

  /// By "nic0:" and so on.
  std::map<std::string, std::string> names_in_legend() const {
    std::map<std::string, std::string> names;
    const auto words = table_.after;
    for (std::size_t i = 0; i + 1 < words.size(); ++i) {
      if (same_letters(words[i].text.substr(0, 3), "NIC") && !words[i + 1].starts_line)
        names.try_emplace(lower(words[i].text), words[i + 1].text);
    }
    return names;
  }

  void add_statuses() {
    const auto capability = capability_of(table_);
    for (std::size_t a = 0; a < labels_.size(); ++a) {
      for (std::size_t b = 0; b < labels_.size(); ++b) {
        if (a == b) continue;
        const std::string* cell = printed(a, b);
        if (cell == nullptr) reject_lost(a, b);
        model_.pairs[{labels_[a], labels_[b]}].*capability = std::get<PeerStatus>(*parse_cell(*cell));
      }
    }
  }

  void add_classes() {
    // `topo -mp` leaves NVLinks out, from its legend too.
    const bool shows_nvlinks =
        has_nvlinks_ || (has_word(table_.after, "NV#") && !has_word(table_.before, "-mp"));
    for (std::size_t a = 0; a < labels_.size(); ++a) {
      for (std::size_t b = a + 1; b < labels_.size(); ++b) {
        if (number_after("NVMe", labels_[a]) || number_after("NVMe", labels_[b])) continue;
        const bool are_gpus = is_gpu(labels_[a]) && is_gpu(labels_[b]);
        const std::string* text = agreed(a, b);
        if (text == nullptr && are_gpus) reject_lost(a, b);
        if (text == nullptr) {
          model_.note("the table is cut, so some of its NICs' classes are unknown");
          continue;
        }
        PairFacts facts;
        if (const Cell cell = *parse_cell(*text); std::holds_alternative<int>(cell)) {
          facts.nvlink = LinkClass::nvlink;
          facts.nvlinks = std::get<int>(cell);
        } else {
          facts.pcie = std::get<LinkClass>(cell);
          if (are_gpus && shows_nvlinks) facts.nvlinks = 0;
        }
        model_.pairs[{labels_[a], labels_[b]}] = model_.pairs[{labels_[b], labels_[a]}] = facts;
      }
    }
  }

  void add_affinities() {
    if (table_.has_doubtful_tails) {
      return model_.note(
          "the table's lines are wrapped so that its affinities can be read in two ways; they were left out");
    }
    bool is_damaged = false;
    for (Gpu& gpu : model_.gpus) {
      const Row* row = find_by(table_.rows, &Row::label, gpu.id);
      if (row == nullptr || row->tail.empty() || is_cut(*row)) continue;
      const std::string& cpus = row->tail[0];
      // With a column left blank, a lone number could be a CPU or a node.
      if (row->tail.size() < table_.tail_columns && number_after("", cpus)) continue;
      if (is_range_list(cpus)) {
        gpu.cpus = cpus;
      } else if (cpus.find_first_not_of("0123456789,-") == std::string::npos) {
        is_damaged = true;
      }
      if (row->tail.size() > 1 && table_.tail_columns != 1) gpu.numa_node = number_after("", row->tail[1]);
    }
    if (!is_damaged) return;
    // What clipped one list may have left another looking whole.
    for (Gpu& gpu : model_.gpus) gpu.cpus.clear();
    model_.note("the table's CPU affinities are damaged, and were left out");
  }

  const Table& table_;
  std::string name_;
  std::vector<std::string> labels_;  ///< Of the columns, and then of any rows that have no column.
  bool is_peer_table_ = false;
  bool is_class_table_ = false;
  bool has_nvlinks_ = false;
  Model model_;
};

}  // namespace

void read_smi_matrices(std::span<const Word> words, const std::string& name, Readings& readings) {
  for (const Table& table : find_tables(words, name)) readings.add(Matrix(table, name).read());
}

}  // namespace peerlane::topology
