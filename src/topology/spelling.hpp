#pragma once

// Numbers and names, which every tool spells in its own way.

#include <charconv>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace peerlane::topology {

/// No GPU has more. It bounds what a damaged dump can ask for.
constexpr int max_nvlinks = 128;

/// Linux has no more.
constexpr int max_cpus = 8192;

/// With '?' for all but printable ASCII. Whatever text a dump gives to a model goes through this, or is a
/// `Word`.
std::string plain(std::string_view text);

std::string lower(std::string_view text);

/// Equal but for case.
bool same_letters(std::string_view a, std::string_view b);

/// The number that is the whole of the text. An integer may be given its base.
template <class Number, class... Base>
std::optional<Number> number_in(std::string_view text, Base... base) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number, base...);
  return error == std::errc{} && stop == end ? std::optional(number) : std::nullopt;
}

/// 3 for "GPU" and "gpu3".
std::optional<int> number_after(std::string_view prefix, std::string_view text);

std::vector<std::string_view> split(std::string_view text, char separator);

std::string gpu_id(int number);

/// "0000:3b:00.0" for "00000000:3B:00.0" or "3b:00.0". Empty for anything else, and for the all-ones
/// address that stands for a hidden device.
std::string canonical_bus_id(std::string_view text);

/// "GPU-" and lower-case digits. Empty for anything else, such as one that was blanked out.
std::string canonical_uuid(std::string_view text);

/// Sixteen bytes in the 8-4-4-4-12 form.
std::string spell_uuid(std::span<const unsigned char, 16> bytes);

/// The set bits of "0x00ff,,0x1", whose words of 32 bits are listed from the highest. None if it is damaged,
/// or has one beyond `max_cpus`.
std::vector<int> bits_of_mask(std::string_view mask);

/// "0-3,8" for those ascending numbers.
std::string spell_ranges(std::span<const int> numbers);

/// Whether it is such a list.
bool is_range_list(std::string_view text);

}  // namespace peerlane::topology
