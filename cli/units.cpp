#include "units.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace peerlane::cli {

std::string format_bytes(std::uint64_t bytes) {
  const auto in = [bytes](std::uint64_t unit, const char* name) {
    if (bytes % unit == 0) return fmt::format("{} {}", bytes / unit, name);
    return fmt::format("{} {}", format_number(static_cast<double>(bytes) / static_cast<double>(unit)), name);
  };
  if (bytes >= gib) return in(gib, "GiB");
  if (bytes >= mib) return in(mib, "MiB");
  if (bytes >= kib) return in(kib, "KiB");
  return in(1, "B");
}

std::string format_time(Seconds time) {
  if (time.count() >= 1) return format_number(time.count()) + " s";
  if (time.count() >= 1e-3) return format_number(time.count() * 1e3) + " ms";
  return format_number(time.count() * 1e6) + " µs";
}

std::string format_number(double value) {
  const int magnitude = value > 0 ? static_cast<int>(std::floor(std::log10(value))) : 0;
  return fmt::format("{:.{}f}", value, std::clamp(2 - magnitude, 0, 6));
}

}  // namespace peerlane::cli
