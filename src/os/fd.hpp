#pragma once

#include <unistd.h>

#include <memory>
#include <string_view>
#include <utility>

#include "os/failure.hpp"
#include "os/fork.hpp"

namespace peerlane::os {

/// Owns a file descriptor. A forked child finds it closed.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int number) : number_(number) {
    if (number_ >= 0) note_owned(number_);
  }
  Fd(Fd&& other) noexcept : number_(std::exchange(other.number_, -1)), fork_depth_(other.fork_depth_) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(number_, other.number_);
    std::swap(fork_depth_, other.fork_depth_);
    return *this;
  }
  ~Fd() {
    if (number_ >= 0 && fork_depth_ == fork_depth()) close_owned(number_);
  }

  /// Takes the result of a system call, and throws if that failed.
  static Fd checked(int number, std::string_view doing) {
    if (number < 0) throw_errno(doing);
    return Fd(number);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
  unsigned fork_depth_ = fork_depth();
};

using SharedFd = std::shared_ptr<const Fd>;

inline SharedFd share(Fd fd) { return std::make_shared<const Fd>(std::move(fd)); }

}  // namespace peerlane::os
