#include "topology/text.hpp"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <memory>
#include <stdexcept>
#include <utility>

#include "os/failure.hpp"
#include "topology/limits.hpp"

namespace peerlane::topology {
namespace {

using namespace std::string_view_literals;
using Replacement = std::pair<std::string_view, std::string_view>;
constexpr auto npos = std::string_view::npos;

/// Null for UTF-8 and its like. Without a byte order mark, the zeros of ASCII characters tell.
const char* wide_encoding(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe\0\0"sv) || bytes.starts_with("\0\0\xfe\xff"sv)) return "UTF-32";
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return "UTF-16";
  if (bytes.size() < 4) return nullptr;
  if (bytes[0] != 0 && bytes[1] == 0 && bytes[3] == 0) return "UTF-16LE";
  if (bytes[0] == 0 && bytes[1] != 0 && bytes[2] == 0) return "UTF-16BE";
  return nullptr;
}

std::string to_utf8(std::string bytes, const char* encoding, const std::string& name) {
  iconv_t opened = ::iconv_open("UTF-8", encoding);
  if (opened == reinterpret_cast<iconv_t>(-1)) os::throw_errno(fmt::format("decoding {}", encoding));
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, ::iconv_close);
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  std::size_t in_left = bytes.size();
  std::size_t out_left = text.size();
  // EINVAL is half a character at the end, such as a newline that a shell added.
  if (::iconv(opened, &in, &in_left, &out, &out_left) == static_cast<std::size_t>(-1) && errno != EINVAL) {
    Place{name, 1}.after(text, text.size()).reject(fmt::format("this starts as {}, and is not", encoding));
  }
  text.resize(text.size() - out_left);
  return text;
}

/// The length of the terminal's control sequence at the start of the text, or 0.
std::size_t control_length(std::string_view text) {
  if (text.starts_with("\x1b]")) {  // A window title.
    const std::size_t end = std::min(text.find_first_of("\a\x1b\n", 2), text.size());
    return text.substr(end).starts_with("\x1b\\") ? end + 2 : end;
  }
  if (text.starts_with("\x1b(")) return 3;
  if (text.starts_with("\x1b[")) {
    const std::size_t end = std::min(text.find_first_not_of("0123456789;:?", 2), text.size());
    return text.substr(end).starts_with('\n') ? end : end + 1;
  }
  // A colour code whose escape character was spelled out, replaced or lost.
  for (const std::string_view escape : {"^[", "\\033", "\\x1b", "\\x1B", "\\u001b", "\\e", "#033", "ESC",
                                        "<0x1b>", "\u241b", "\ufffd", "\u2190", "?", ""}) {
    if (!text.starts_with(escape) || !text.substr(escape.size()).starts_with('[')) continue;
    const std::size_t end = text.find_first_not_of("0123456789;", escape.size() + 1);
    if (end != npos && text[end] == 'm' && end > escape.size() + 1) return end + 1;
  }
  return 0;
}

constexpr auto plain_forms = std::to_array<Replacement>({
    {"\r\r\n", "\n"},
    {"\r\n", "\n"},
    {"\r", "\n"},
    {"\u2028", "\n"},
    {"\ufeff", ""},
    {"\u200b", ""},
    {"\u00a0", " "},
    {"\u202f", " "},
    {"\u3000", " "},
    {"&nbsp;", " "},
    {"#011", "\t"},
    {"\u2011", "-"},
    {"\u2013", "-"},
    {"\u2212", "-"},
    {"\u201c", "\""},
    {"\u201d", "\""},
    {"\u2033", "\""},
    {"\u2026", "..."},
});

/// Stands for a line break that was written as text, and so does not count as a line of the dump.
constexpr std::array written_breaks{"\\r\\n"sv, "\\n"sv, "<br>"sv, "<br/>"sv, "<br />"sv};
constexpr std::array written_blanks{"\\t"sv, "^I"sv, "^M"sv, "<pre>"sv, "</pre>"sv, "<code>"sv, "</code>"sv};

constexpr std::array line_openings{"GPU"sv, "NIC"sv, "mlx"sv, "Link"sv, "Legend"sv};

template <std::size_t size>
std::size_t length_of_any(const std::array<std::string_view, size>& marks, std::string_view text) {
  const auto found = std::ranges::find_if(marks, [&](auto mark) { return text.starts_with(mark); });
  return found == marks.end() ? 0 : found->size();
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// As in "NIC0:mlx5_0" and "(UUID:GPU-".
bool ends_own_label(std::string_view word) { return word.starts_with("NIC") || word == "(UUID"; }

/// How many characters at the start of `rest` end the word so far.
std::size_t separator_length(std::string_view word, std::string_view rest, bool starts_line) {
  const char c = rest.front();
  if (c == '\\' || c == '^' || c == '<') return length_of_any(written_blanks, rest);
  // The end of a prefix such as mpirun's or grep's, which no blank follows.
  if (c == ':' && length_of_any(line_openings, rest.substr(1)) != 0 && !ends_own_label(word)) return 1;
  if (c == ',') {
    // What lies before an earlier comma has been looked at.
    const std::string_view last = word.substr(word.rfind(',') + 1);
    const bool in_list = (!word.empty() || starts_line) && last.find_first_not_of("0123456789-") == npos &&
                         (rest.size() == 1 || rest[1] == '\n' || is_digit(rest[1]));
    return in_list ? 0 : 1;
  }
  const bool is_blank = static_cast<unsigned char>(c) <= ' ' || static_cast<unsigned char>(c) > '~';
  const bool is_quotation = word.empty() && (c == '>' || c == '#' || c == '+');
  return is_blank || is_quotation || "|;*`\"'"sv.find(c) != npos ? 1 : 0;
}

}  // namespace

Place Place::after(std::string_view text, std::size_t offset) const {
  return {name, line + static_cast<int>(std::ranges::count(text.substr(0, offset), '\n'))};
}

std::string Place::spelled() const { return line == 0 ? name : fmt::format("{}, line {}", name, line); }

void Place::reject(std::string_view cause) const {
  throw std::invalid_argument(fmt::format("{}: {}", spelled(), cause));
}

void Place::reject_any(std::string_view cause) const {
  if (!cause.empty()) reject(cause);
}

std::string clean_text(std::string_view bytes, const std::string& name) {
  std::string decoded;
  if (const char* encoding = wide_encoding(bytes))
    bytes = decoded = to_utf8(std::string(bytes), encoding, name);

  std::string text;
  text.reserve(bytes.size());
  for (std::size_t at = 0; at < bytes.size();) {
    const std::string_view rest = bytes.substr(at);
    const auto c = static_cast<unsigned char>(rest.front());
    if (c >= ' ' && c <= '~' && "^\\#E<?[&"sv.find(rest.front()) == npos) {  // Most are plain.
      text += bytes[at++];
    } else if (const std::size_t length = control_length(rest)) {
      at += length;
    } else if (const auto* form = std::ranges::find_if(
                   plain_forms, [&](const Replacement& r) { return rest.starts_with(r.first); });
               form != plain_forms.end()) {
      text += form->second;
      at += form->first.size();
    } else {
      if (c >= ' ' || c == '\t' || c == '\n') text += bytes[at];
      ++at;
    }
  }
  return text;
}

std::vector<Word> words_of(std::string_view text, const std::string& name) {
  std::vector<Word> words;
  Word word{.text = "", .line = 1, .starts_line = true};
  std::size_t line_start = 0;
  for (std::size_t at = 0; at <= text.size();) {
    const std::string_view rest = at < text.size() ? text.substr(at) : "\n";
    const bool real_break = rest.front() == '\n';
    const bool may_be_break = rest.front() == '\\' || rest.front() == '<';
    const std::size_t line_break = real_break ? 1 : may_be_break ? length_of_any(written_breaks, rest) : 0;
    const std::size_t separator =
        line_break != 0 ? line_break : separator_length(word.text, rest, at == line_start);
    if (separator == 0) {
      if (word.text.empty()) word.indented = at != line_start;
      if (!rest.starts_with("\\_")) word.text += rest.front();  // Markdown escapes the one in "mlx5_0".
      ++at;
      continue;
    }
    if (!word.text.empty()) {
      word.edge = real_break ? at - line_start : 0;
      if (words.size() == limits::words.most)
        Place{name, word.line}.reject(limits::words.excess(words.size() + 1));
      words.push_back(word);
      word.text.clear();
      word.starts_line = false;
    }
    at += separator;
    if (line_break != 0) {
      word.starts_line = true;
      word.line += real_break ? 1 : 0;
      line_start = at;
    }
  }
  return words;
}

}  // namespace peerlane::topology
