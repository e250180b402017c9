#pragma once

#include <cstdint>
#include <string>

#include "peerlane/options.hpp"

namespace peerlane::cli {

constexpr std::uint64_t kib = 1024;
constexpr std::uint64_t mib = 1024 * kib;
constexpr std::uint64_t gib = 1024 * mib;

/// Such as "320 MiB".
std::string format_bytes(std::uint64_t bytes);

/// Such as "1.25 ms".
std::string format_time(Seconds time);

/// At least three significant digits, with no exponent.
std::string format_number(double value);

}  // namespace peerlane::cli
