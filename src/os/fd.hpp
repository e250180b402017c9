#pragma once

#include <unistd.h>

#include <memory>
#include <string_view>
#include <utility>

#include "os/failure.hpp"

namespace peerlane::os {

/// Owns a file descriptor.
class Fd {
 public:
  Fd() = default;
  explicit Fd(int number) : number_(number) {}
  Fd(Fd&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Fd() {
    if (number_ >= 0) ::close(number_);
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
};

using SharedFd = std::shared_ptr<const Fd>;

inline SharedFd share(Fd fd) { return std::make_shared<const Fd>(std::move(fd)); }

}  // namespace peerlane::os
