#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "peerlane/log.hpp"

namespace peerlane::os {

bool logs(LogLevel level);
void write_log(LogLevel level, std::string_view message);

template <class... Args>
void log(LogLevel level, fmt::format_string<Args...> format, Args&&... args) {
  if (logs(level)) write_log(level, fmt::format(format, std::forward<Args>(args)...));
}

/// Shortens text from a peer or a user, and replaces what a terminal might act on.
std::string printable(std::string_view text);

}  // namespace peerlane::os
