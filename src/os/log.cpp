#include "os/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "os/process.hpp"

namespace peerlane {
namespace {

struct Log {
  std::mutex mutex;
  LogHandler handler;
  spdlog::logger standard_error{"peerlane", std::make_shared<spdlog::sinks::stderr_sink_st>()};

  Log() { standard_error.set_level(spdlog::level::trace); }
};

spdlog::level::level_enum to_spdlog(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug + static_cast<int>(level));
}

spdlog::level::level_enum lowest_level() {
  const char* name = std::getenv("PEERLANE_LOG");
  if (name == nullptr) return spdlog::level::warn;
  // spdlog reads a name that it does not know as "off", and a typing mistake must not silence warnings.
  const auto level = spdlog::level::from_str(name);
  return level == spdlog::level::off && std::string_view(name) != "off" ? spdlog::level::warn : level;
}

}  // namespace

void set_log_handler(LogHandler handler) {
  auto& log = os::per_process<Log>();
  const std::lock_guard lock(log.mutex);
  log.handler.swap(handler);
}

bool os::logs(LogLevel level) {
  static const auto lowest = lowest_level();
  return to_spdlog(level) >= lowest;
}

void os::write_log(LogLevel level, std::string_view message) {
  auto& log = per_process<Log>();
  const std::lock_guard lock(log.mutex);
  if (log.handler) return log.handler(level, message);
  log.standard_error.log(to_spdlog(level), spdlog::string_view_t(message.data(), message.size()));
}

std::string os::printable(std::string_view text) {
  constexpr std::size_t longest = 1000;
  std::string shown(text.substr(0, longest));
  std::ranges::replace_if(
      shown, [](char c) { return c < ' ' || c > '~'; }, '?');
  return text.size() > longest ? shown + "..." : shown;
}

}  // namespace peerlane
