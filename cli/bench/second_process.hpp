#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "os/fd.hpp"

namespace peerlane::cli {

/// This program once more, as `peerlane ARGUMENTS...`. It never outlives the thread that started it.
class SecondProcess {
 public:
  explicit SecondProcess(std::vector<const char*> arguments);
  SecondProcess(const SecondProcess&) = delete;
  SecondProcess& operator=(const SecondProcess&) = delete;
  /// Gives it a few seconds to end by itself.
  ~SecondProcess();

  /// Blocks until it is listening.
  std::string read_address() const;

 private:
  pid_t pid_ = 0;
  os::Fd output_;
};

}  // namespace peerlane::cli
