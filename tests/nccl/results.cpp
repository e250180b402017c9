#include "nccl/results.hpp"

#include <fmt/core.h>

#include <cstdarg>

#include "support/expect.hpp"

namespace peerlane::test {
namespace {

std::mutex log_mutex;
std::string whole_log;
thread_local std::string last_warning;

}  // namespace

void take_log(nccl::abi::Level level, unsigned long, const char*, int, const char* format, ...) {
  std::array<char, 1024> line{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line.data(), line.size(), format, arguments);
  va_end(arguments);
  const bool is_warning = level == nccl::abi::Level::warning;
  if (is_warning) last_warning = line.data();
  const std::lock_guard lock(log_mutex);
  whole_log += fmt::format("{} {}\n", is_warning ? "WARN" : "INFO", line.data());
}

std::string plugin_log() {
  const std::lock_guard lock(log_mutex);
  return whole_log;
}

void check(nccl::abi::Result result) {
  if (result == nccl::abi::Result::success) return;
  throw std::runtime_error(fmt::format("result {}: {}", static_cast<int>(result), last_warning));
}

void repeat_until(const std::function<bool()>& succeeds) {
  if (!eventually(succeeds)) throw std::runtime_error("the plugin made no progress");
}

}  // namespace peerlane::test
