#include "topology/spelling.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

namespace peerlane::topology {
namespace {

char lower_letter(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

}  // namespace

std::string plain(std::string_view text) {
  std::string shown(text);
  std::ranges::replace_if(
      shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return shown;
}

std::string lower(std::string_view text) {
  std::string lowered(text);
  std::ranges::transform(lowered, lowered.begin(), lower_letter);
  return lowered;
}

bool same_letters(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, lower_letter, lower_letter);
}

std::optional<int> number_after(std::string_view prefix, std::string_view text) {
  if (!same_letters(text.substr(0, prefix.size()), prefix)) return std::nullopt;
  return number_in<std::uint16_t>(text.substr(prefix.size()));
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::string gpu_id(int number) { return fmt::format("GPU{}", number); }

std::string canonical_bus_id(std::string_view text) {
  auto parts = split(text, ':');
  if (parts.size() == 2) parts.insert(parts.begin(), "0");
  const auto slot = split(parts.back(), '.');
  if (parts.size() != 3 || slot.size() != 2) return {};
  const auto domain = number_in<std::uint32_t>(parts[0], 16);
  const auto bus = number_in<std::uint8_t>(parts[1], 16);
  const auto device = number_in<std::uint8_t>(slot[0], 16);
  const auto function = number_in<std::uint8_t>(slot[1], 16);
  if (!domain || !bus || !device || !function || *device == 0xff) return {};
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", *domain, *bus, *device, *function);
}

std::string canonical_uuid(std::string_view text) {
  const std::string lowered = lower(text);
  const bool whole = lowered.size() == 40 && lowered.starts_with("gpu-") &&
                     lowered.find_first_not_of("0123456789abcdef-", 4) == std::string::npos;
  return whole ? "GPU-" + lowered.substr(4) : "";
}

std::string spell_uuid(std::span<const unsigned char, 16> bytes) {
  std::string text;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    text += fmt::format("{}{:02x}", i == 4 || i == 6 || i == 8 || i == 10 ? "-" : "", bytes[i]);
  }
  return text;
}

std::vector<int> bits_of_mask(std::string_view mask) {
  auto words = split(mask, ',');
  std::ranges::reverse(words);
  std::vector<int> bits;
  for (int first = 0; std::string_view word : words) {
    if (word.starts_with("0x")) word.remove_prefix(2);
    const auto value = number_in<std::uint32_t>(word.empty() ? "0" : word, 16);
    if (!value || (*value != 0 && first >= max_cpus)) return {};
    for (int bit = 0; bit < 32; ++bit) {
      if ((*value >> bit & 1) != 0) bits.push_back(first + bit);
    }
    first += 32;
  }
  return bits;
}

std::string spell_ranges(std::span<const int> numbers) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", numbers[first]);
    if (last != first) text += fmt::format("-{}", numbers[last]);
  }
  return text;
}

bool is_range_list(std::string_view text) {
  int previous = -1;
  for (const std::string_view range : split(text, ',')) {
    const auto ends = split(range, '-');
    const auto first = number_after("", ends.front());
    const auto last = number_after("", ends.back());
    if (ends.size() > 2 || !first || !last || *first <= previous || *last < *first) return false;
    previous = *last;
  }
  return true;
}

}  // namespace peerlane::topology
