#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "topology/reading.hpp"
#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

constexpr auto npos = std::string_view::npos;

/// Empties a part that has been read, and keeps its lines for the count.
void blank_out(std::string& text, std::size_t start, std::size_t end) {
  std::replace_if(
      text.data() + start, text.data() + end, [](char c) { return c != '\n'; }, ' ');
}

/// Reads each document with that root. A root without that child is just a mention of one.
void take_xml(std::string& text, const Place& top, const std::string& root, std::string_view child,
              Reading (*read)(std::string_view, const Place&), std::vector<Reading>& readings) {
  const std::string opening = "<" + root;
  const std::string closing = "</" + root + ">";
  for (std::size_t start = text.find(opening), next = 0; start != npos; start = next) {
    next = text.find(opening, start + 1);
    const std::string_view rest = std::string_view(text).substr(start, next - start);
    if (rest.find(child) == npos) continue;
    const std::size_t end = rest.find(closing);
    const std::string_view xml = rest.substr(0, end == npos ? npos : end + closing.size());
    readings.push_back(read(xml, top.after(text, start)));
    blank_out(text, start, start + xml.size());
  }
}

void take_json(std::string& text, const Place& top, std::vector<Reading>& readings) {
  const std::string mark = fmt::format("\"{}\"", json_format_name);
  for (std::size_t found = text.find(mark); found != npos; found = text.find(mark, found + 1)) {
    // Back to the brace that holds the mark, over any members that were sorted ahead of it.
    std::size_t start = found;
    for (int depth = 1; depth > 0 && start != npos;) {
      start = start == 0 ? npos : text.find_last_of("{}", start - 1);
      if (start != npos) depth += text[start] == '}' ? 1 : -1;
    }
    if (start == npos) continue;
    std::string_view rest = std::string_view(text).substr(start);
    readings.push_back(read_json(rest, top.after(text, start)));
    blank_out(text, start, text.size() - rest.size());
  }
}

[[noreturn]] void reject_unknown(std::string_view text, std::span<const Word> words,
                                 const std::string& name) {
  if (words.empty()) Place{name}.reject("it is empty");
  // Other tools' tables have rows, with cells that are not ours.
  const auto starts_row = [](const Word& word) { return word.starts_line && number_after("GPU", word.text); };
  for (std::size_t i = 0; i + 1 < words.size(); ++i) {
    if (number_after("GPU", words[i].text) && std::ranges::none_of(words.subspan(i + 1), starts_row) &&
        (number_after("GPU", words[i + 1].text) || words[i + 1].text == "CPU")) {
      Place{name, words[i].line}.reject("this looks like the header of a table, but no row follows it");
    }
  }
  const Place first{name, words.front().line};
  if (text.find("<graphs") != npos) {
    first.reject("this is NCCL's graph of channels; its topology is what NCCL_TOPO_DUMP_FILE names");
  }
  if (words.front().text.starts_with('{')) {
    first.reject(fmt::format("this JSON is not peerlane's, whose \"format\" is \"{}\"", json_format_name));
  }
  first.reject(
      "found no topology from here on; expected the output of 'nvidia-smi topo -m', 'topo -p2p', 'nvlink -s' "
      "or "
      "'nvlink -e', NCCL's or hwloc's XML, or peerlane's JSON");
}

}  // namespace

std::vector<Reading> read_dump(std::string_view bytes, const std::string& name) {
  std::string text = clean_text(bytes, name);
  const Place top{name, 1};
  std::vector<Reading> readings;
  take_json(text, top, readings);
  take_xml(text, top, "topology", "<object", read_hwloc_xml, readings);
  take_xml(text, top, "system", "<cpu", read_nccl_xml, readings);

  const std::vector<Word> words = words_of(text);
  std::ranges::move(read_smi_matrices(words, name), std::back_inserter(readings));
  std::ranges::move(read_smi_nvlinks(words, name), std::back_inserter(readings));
  if (readings.empty()) reject_unknown(text, words, name);
  return readings;
}

}  // namespace peerlane::topology
