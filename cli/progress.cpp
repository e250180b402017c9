#include "progress.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

namespace peerlane::cli {
namespace {

constexpr const char* erase_line = "\r\033[K";

}  // namespace

Progress::Progress(bool quiet) {
  if (quiet) {
    style_ = Style::silent;
  } else if (isatty(STDERR_FILENO)) {
    style_ = Style::redrawn;
  }
}

void Progress::task(std::string name) {
  task_ = std::move(name);
  if (style_ == Style::lines) fmt::print(stderr, "{}\n", task_);
  if (style_ == Style::redrawn) fmt::print(stderr, "{}{}", erase_line, task_);
}

void Progress::step(std::string_view doing) const {
  if (style_ == Style::redrawn) fmt::print(stderr, "{}{}: {}", erase_line, task_, doing);
}

void Progress::clear() const {
  if (style_ == Style::redrawn) std::fputs(erase_line, stderr);
}

}  // namespace peerlane::cli
