#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "os/fd.hpp"
#include "peerlane/options.hpp"

namespace peerlane::cli {

/// This program once more, as `peerlane ARGUMENTS...`. It never outlives the thread that started it.
class SecondProcess {
 public:
  explicit SecondProcess(std::vector<const char*> arguments);
  SecondProcess(const SecondProcess&) = delete;
  SecondProcess& operator=(const SecondProcess&) = delete;
  /// Ends its standard input, and gives it a few seconds to end by itself.
  ~SecondProcess();

  /// Blocks until it is listening.
  std::string read_address(TimeLimit timeout = {}) const;

  /// The next line of its standard output, or nothing if it has ended. Throws `Timeout`.
  std::optional<std::string> read_line(TimeLimit timeout = {}) const;

  /// To its standard input. If it has ended, the next `read_line` says so.
  void write_line(std::string line) const;

  void kill() const;

 private:
  pid_t pid_ = 0;
  os::Fd socket_;
};

}  // namespace peerlane::cli
