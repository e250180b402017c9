#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "os/log.hpp"
#include "topology/limits.hpp"
#include "topology/reading.hpp"
#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

/// Any more on a line are something else.
constexpr std::size_t longest_statement = 32;

/// "GPU 3:" or "Link 3:", and the words that follow it on its line.
struct Statement {
  bool is_gpu = false;
  int number = 0;  ///< -1 stands for all the links, which are down.
  int line = 0;
  std::vector<std::string> words;
  bool follows_ellipsis = false;
};

/// A narrow window puts the UUID, or the rest of it, on a line of its own.
bool continues_heading(const Statement& last, std::string_view word) {
  if (!last.is_gpu || last.words.empty() || last.words.back().ends_with(')')) return false;
  return word == "(UUID:" || std::ranges::count(last.words, "(UUID:") != 0;
}

/// "Unable to retrieve NVLink information as all links are inactive" stands in for a GPU's links.
bool says_all_are_down(std::span<const Word> words) {
  return words.size() > 2 && words[0].text == "information" && words[1].text == "as" &&
         words[2].text == "all";
}

std::vector<Statement> statements_of(std::span<const Word> words) {
  std::vector<Statement> statements;
  bool is_open = false;
  bool saw_ellipsis = false;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string& text = words[i].text;
    const bool is_gpu = same_letters(text, "GPU");
    if ((is_gpu || same_letters(text, "Link")) && i + 1 < words.size() && words[i + 1].text.ends_with(':')) {
      const std::string_view next = words[i + 1].text;
      if (const auto number = number_after("", next.substr(0, next.size() - 1))) {
        statements.push_back({is_gpu, *number, words[i++].line, {}, std::exchange(saw_ellipsis, false)});
        is_open = true;
        continue;
      }
    }
    if (is_open && words[i].starts_line) is_open = continues_heading(statements.back(), text);
    if (is_open && statements.back().words.size() < longest_statement)
      statements.back().words.push_back(text);
    saw_ellipsis = saw_ellipsis || text.find("...") != std::string::npos;
    if (!statements.empty() && statements.back().is_gpu && says_all_are_down(words.subspan(i))) {
      statements.push_back({false, -1, words[i].line, {}, false});
    }
  }
  return statements;
}

Gpu gpu_of(const Statement& heading) {
  Gpu gpu;
  gpu.id = gpu_id(heading.number);
  auto word = heading.words.begin();
  for (; word != heading.words.end() && !word->starts_with("(UUID"); ++word) {
    gpu.name += (gpu.name.empty() ? "" : " ") + *word;
  }
  std::string uuid;
  while (word != heading.words.end() && ++word != heading.words.end()) uuid += *word;
  gpu.uuid = canonical_uuid(uuid.substr(0, uuid.find(')')));
  return gpu;
}

/// "replay" for "Replay Errors:". Empty for what counts no errors, such as "Data Tx:".
std::string counter_name(std::span<const std::string> label) {
  std::string name;
  bool counts_errors = false;
  for (const std::string& word : label) {
    const std::string part = lower(word.substr(0, word.find(':')));
    counts_errors = counts_errors || part.starts_with("error") || part == "recovery";
    if (!part.starts_with("error") && !part.empty()) name += (name.empty() ? "" : "_") + part;
  }
  return counts_errors ? name : "";
}

/// Returns what the statement tells of, or nothing if it is of no use.
std::string apply(const Statement& statement, NvLink& link, const Place& place) {
  const auto& words = statement.words;
  if (words.empty()) return {};
  const std::string first = lower(words[0]);
  if (first.find("inactive") != std::string::npos || first == "active") {
    link.active = first == "active";
    return "state";
  }
  if (first.ends_with("gb/s") || (words.size() > 1 && same_letters(words[1], "GB/s"))) {
    std::string digits = first.substr(0, first.find("gb/s"));
    std::ranges::replace(digits, ',', '.');
    const auto rate = number_in<double>(digits);
    if (!rate || !(*rate >= 0 && *rate < 1e4)) {
      place.reject(fmt::format("'{}' is no rate of an NVLink", os::printable(words[0])));
    }
    link.active = *rate > 0;
    if (*rate > 0) link.gb_per_s = rate;
    return "state";
  }
  if (const std::string_view far = words[first == "remote" && words.size() > 2 ? 2 : 0];
      far.find('.') != std::string::npos && far.find(':') != std::string::npos) {
    link.far_bus_id = canonical_bus_id(far.ends_with(':') ? far.substr(0, far.size() - 1) : far);
    return "far end";
  }
  const auto colon = std::ranges::find_if(words, [](const std::string& word) { return word.ends_with(':'); });
  if (colon == words.end() || colon + 1 == words.end()) return {};
  const std::string name = counter_name({words.begin(), colon + 1});
  std::string digits = colon[1];
  std::erase(digits, ',');
  if (name.empty() || digits == "N/A") return {};
  const auto count = number_in<std::uint64_t>(digits);
  if (!count) place.reject(fmt::format("'{}' is no count of errors", os::printable(colon[1])));
  link.errors[name] = *count;
  return name + " counter";
}

Gpu read_block(std::span<const Statement> block, const std::string& name) {
  Gpu gpu = gpu_of(block.front());
  std::set<std::pair<int, std::string>> told;
  for (const Statement& statement : block.subspan(1)) {
    const Place place{name, statement.line};
    if (statement.number < 0) {
      gpu.nvlinks_down = true;
      continue;
    }
    if (statement.number >= max_nvlinks) place.reject(fmt::format("no GPU has a link {}", statement.number));
    for (int skipped = 0; statement.follows_ellipsis && skipped < statement.number; ++skipped) {
      nvlink_of(gpu, skipped);
    }
    // A page may swallow "<inactive>" as a tag. That link exists, and its state is unknown.
    if (NvLink unused; !statement.words.empty() && apply(statement, unused, place).empty()) continue;
    const std::string subject = apply(statement, nvlink_of(gpu, statement.number), place);
    if (!subject.empty() && !told.emplace(statement.number, subject).second) {
      place.reject(
          fmt::format("this is a second {} for link {} of {}; the line that names its GPU is missing",
                      subject, statement.number, gpu.id));
    }
  }
  return gpu;
}

/// People blank UUIDs out, with one value for all.
void drop_shared_uuids(std::vector<Reading>& readings) {
  std::map<std::string, std::set<std::string>> owners;
  for (const Reading& reading : readings) owners[reading.model.gpus[0].uuid].insert(reading.model.gpus[0].id);
  for (Reading& reading : readings) {
    if (std::string& uuid = reading.model.gpus[0].uuid; owners[uuid].size() > 1) uuid.clear();
  }
}

}  // namespace

void read_smi_nvlinks(std::span<const Word> words, const std::string& name, Readings& readings) {
  const std::vector<Statement> statements = statements_of(words);
  auto first = std::ranges::find(statements, true, &Statement::is_gpu);
  for (const Statement& orphan : std::span(statements.begin(), first)) {
    const Place place{name, orphan.line};
    if (NvLink link; !apply(orphan, link, place).empty()) {
      place.reject(fmt::format("link {} belongs to no GPU; the line 'GPU N: ...' is missing", orphan.number));
    }
  }

  std::vector<Reading> blocks;
  while (first != statements.end()) {
    const auto last = std::ranges::find(first + 1, statements.end(), true, &Statement::is_gpu);
    const bool has_uuid = std::ranges::count(first->words, "(UUID:") != 0;
    if (has_uuid || last - first > 1) {
      Reading& reading = blocks.emplace_back();
      reading.place = {name, first->line};
      reading.place.reject_any(limits::readings.excess(blocks.size()));
      reading.model.gpus.push_back(read_block({first, last}, name));
      // The last block of a paste may have been cut.
      reading.lists_every_nvlink = last != statements.end() && !last->follows_ellipsis &&
                                   find_by(reading.model.gpus[0].nvlinks, &NvLink::active, true) != nullptr;
    }
    first = last;
  }
  drop_shared_uuids(blocks);
  for (Reading& block : blocks) readings.add(std::move(block));
}

}  // namespace peerlane::topology
