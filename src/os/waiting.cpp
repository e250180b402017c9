#include "os/waiting.hpp"

#include <poll.h>

#include <cerrno>
#include <stdexcept>

#include "os/failure.hpp"

namespace peerlane::os {

Deadline deadline_after(TimeLimit limit) {
  constexpr std::chrono::years as_good_as_never{30};
  if (!limit) return never;
  if (!(limit->count() >= 0)) throw std::invalid_argument("a time limit must be zero or more seconds");
  return *limit > as_good_as_never ? never : Clock::now() + std::chrono::ceil<Duration>(*limit);
}

bool wait_for_fd(int fd, short events, Deadline deadline) {
  using namespace std::chrono;
  while (true) {
    const auto left = std::clamp<Duration>(deadline - Clock::now(), Duration::zero(), hours(1));
    pollfd watched{fd, events, 0};
    const int ready = ::poll(&watched, 1, static_cast<int>(ceil<milliseconds>(left).count()));
    if (ready > 0) return true;
    if (ready < 0 && errno != EINTR) throw_errno("poll");
    if (Clock::now() >= deadline) return false;
  }
}

}  // namespace peerlane::os
