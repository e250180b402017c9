#pragma once

// The real library's header, whose functions this library exports, and the way a call is refused.

#include <cerrno>
#include <chrono>
#include <cstdint>
#include <cstring>

#pragma GCC visibility push(default)
#include <infiniband/verbs.h>
#pragma GCC visibility pop

// These macros hide the functions of the same names.
#undef ibv_query_port
#undef ibv_reg_mr

namespace peerlane::sim::verbs {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
constexpr Time never = Time::max();

/// Becomes the errno of the call in progress.
struct Refusal {
  int error;
};

inline void require(bool condition, int otherwise = EINVAL) {
  if (!condition) throw Refusal{otherwise};
}

/// Refuses with errno if a system call has failed.
inline int checked(int result) {
  require(result >= 0, errno);
  return result;
}

}  // namespace peerlane::sim::verbs
