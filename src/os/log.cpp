#include "os/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include <optional>
#include "os/process.hpp"

namespace peerlane {
namespace {

struct Log {
  std::mutex mutex;
  spdlog::logger standard_error{"peerlane", std::make_shared<spdlog::sinks::stderr_sink_st>()};

  Log() { standard_error.set_level(spdlog::level::trace); }
};

spdlog::level::level_enum to_spdlog(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

std::optional<spdlog::level::level_enum> level_in_environment() {
  const char* name = std::getenv("PEERLANE_LOG");
  if (name == nullptr || *name == '\0') return std::nullopt;
  std::string text(name);
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  // spdlog reads a name that it does not know as "off", and a typing mistake must not silence warnings.
  const auto level = spdlog::level::from_str(text);
  if (level != spdlog::level::off || text == "off") return level;
  os::write_log(
      LogLevel::warning,
      fmt::format(
          "PEERLANE_LOG is '{}', and so counts as warning; it takes debug, info, warning, error or off",
          os::printable(name)));
  return spdlog::level::warn;
}

/// Unlike the lock that guards it, a forked child keeps it.
LogHandler& installed_handler() {
  static auto* const handler = new LogHandler;
  return *handler;
}

std::atomic<LogLevel> handler_level = LogLevel::warning;

}  // namespace

void set_log_handler(LogHandler handler, LogLevel lowest) {
  const std::lock_guard lock(os::per_process<Log>().mutex);
  handler_level = handler ? lowest : LogLevel::warning;
  installed_handler().swap(handler);
}

bool os::logs(LogLevel level) {
  static const auto chosen = level_in_environment();
  return to_spdlog(level) >= chosen.value_or(to_spdlog(handler_level));
}

void os::write_log(LogLevel level, std::string_view message) {
  // So that nothing which is quoted can act on a terminal.
  std::string line(message);
  std::ranges::replace_if(
      line, [](unsigned char c) { return (c < ' ' && c != '\n') || c == '\x7f'; }, '?');
  auto& log = per_process<Log>();
  const std::lock_guard lock(log.mutex);
  if (installed_handler()) return installed_handler()(level, line);
  log.standard_error.log(to_spdlog(level), spdlog::string_view_t(line));
}

std::string os::printable(std::string_view text) {
  constexpr std::size_t longest = 1000;
  std::string shown(text.substr(0, longest));
  std::ranges::replace_if(
      shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > longest ? shown + "..." : shown;
}

}  // namespace peerlane
