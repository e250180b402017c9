#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "peerlane/options.hpp"

namespace peerlane::os {

using Clock = std::chrono::steady_clock;
using Duration = Clock::duration;
using Deadline = Clock::time_point;

constexpr Deadline never = Deadline::max();

/// No limit, or a huge one, is `never`. Throws `std::invalid_argument` for a negative one.
Deadline deadline_after(TimeLimit limit);

/// Waits for `events` of `poll`, or for an error, and returns whether any came.
bool wait_for_fd(int fd, short events, Deadline deadline);

/// Between two looks at memory that another core will write.
inline void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Polls without sleeping, but lets other threads have the core.
template <class Ready>
bool spin_until(Deadline deadline, Ready&& ready) {
  while (!ready()) {
    if (Clock::now() >= deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

/// For what cannot wake a thread: a GPU, or a flag in another process. Oversleeps by an eighth at most.
template <class Ready>
bool poll_until(Deadline deadline, Ready&& ready) {
  using namespace std::chrono_literals;
  const auto start = Clock::now();
  if (spin_until(std::min(deadline, start + 100us), ready)) return true;
  for (auto now = Clock::now(); now < deadline; now = Clock::now()) {
    std::this_thread::sleep_for(std::min<Duration>({(now - start) / 8, 5ms, deadline - now}));
    if (ready()) return true;
  }
  return false;
}

template <class Ready>
bool wait_until(std::condition_variable& changed, std::unique_lock<std::mutex>& lock, Deadline deadline,
                Ready&& ready) {
  if (deadline != never) return changed.wait_until(lock, deadline, ready);
  changed.wait(lock, ready);
  return true;
}

}  // namespace peerlane::os
