#include <fmt/core.h>

#include <algorithm>

#include "topology/limits.hpp"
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
              Reading (*read)(std::string_view, const Place&), Readings& readings) {
  const std::string opening = "<" + root;
  const std::string closing = "</" + root + ">";
  for (std::size_t start = text.find(opening), next = 0; start != npos; start = next) {
    next = text.find(opening, start + 1);
    const std::string_view rest = std::string_view(text).substr(start, next - start);
    if (rest.find(child) == npos) continue;
    const std::size_t end = rest.find(closing);
    const std::string_view xml = rest.substr(0, end == npos ? npos : end + closing.size());
    readings.add(read(xml, top.after(text, start)));
    blank_out(text, start, start + xml.size());
  }
}

std::string json_mark() { return fmt::format("\"{}\"", json_format_name); }

/// The last brace that is still open at the end of the text.
std::size_t open_brace(std::string_view text) {
  int depth = 1;
  for (std::size_t at = text.size(); at-- > 0;) {
    depth += text[at] == '}' ? 1 : text[at] == '{' ? -1 : 0;
    if (depth == 0) return at;
  }
  return npos;
}

void take_json(std::string& text, const Place& top, Readings& readings) {
  const std::string mark = json_mark();
  for (std::size_t found = text.find(mark), from = 0; found != npos; found = text.find(mark, found + 1)) {
    // Back to the brace that holds the mark, over any members that were sorted ahead of it.
    const std::size_t brace = open_brace(std::string_view(text).substr(from, found - from));
    const std::size_t start = std::exchange(from, found) + brace;
    if (brace == npos) continue;
    std::string_view rest = std::string_view(text).substr(start);
    readings.add(read_json(rest, top.after(text, start)));
    blank_out(text, start, text.size() - rest.size());
  }
}

[[noreturn]] void reject_unknown(std::string_view text, std::span<const Word> words,
                                 const std::string& name) {
  if (words.empty()) Place{name}.reject("it is empty");
  // Other tools' tables have rows, with cells that are not ours.
  const auto starts_row = [](const Word& word) { return word.starts_line && number_after("GPU", word.text); };
  const std::size_t after_rows = words.rend() - std::find_if(words.rbegin(), words.rend(), starts_row);
  for (std::size_t i = std::max<std::size_t>(after_rows, 1) - 1; i + 1 < words.size(); ++i) {
    if (number_after("GPU", words[i].text) &&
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
      "or 'nvlink -e', NCCL's or hwloc's XML, or peerlane's JSON");
}

}  // namespace

void Readings::add(Reading reading) {
  const Model& model = reading.model;
  reading.place.reject_any(excess_in(model));
  reading.place.reject_any(limits::readings.excess(all_.size() + 1));
  reading.place.reject_any(limits::listed_devices.excess(devices_ += model.devices().size()));
  reading.place.reject_any(
      limits::listed_remarks.excess(remarks_ += model.measurements.size() + model.notes.size()));
  all_.push_back(std::move(reading));
}

void read_dump(std::string_view bytes, const std::string& name, Readings& readings) {
  Place{name}.reject_any(limits::dump_bytes.excess(bytes.size()));
  // What looks like damage in a file that we saved is a name, and mending that could break the JSON.
  const bool is_intact = bytes.find(json_mark()) != npos && is_json(bytes);
  std::string text = is_intact ? std::string(bytes) : clean_text(bytes, name);
  const Place top{name, 1};
  const std::size_t earlier = readings.count();
  take_json(text, top, readings);
  take_xml(text, top, "topology", "<object", read_hwloc_xml, readings);
  take_xml(text, top, "system", "<cpu", read_nccl_xml, readings);

  const std::vector<Word> words = words_of(text, name);
  read_smi_matrices(words, name, readings);
  read_smi_nvlinks(words, name, readings);
  if (readings.count() == earlier) reject_unknown(text, words, name);
}

}  // namespace peerlane::topology
