#include "os/process.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/syscall.h>

#include <cerrno>
#include <csignal>
#include <random>

#include "os/waiting.hpp"

namespace peerlane::os {

SharedFd Process::own_pidfd() {
  Fd pidfd(static_cast<int>(::syscall(SYS_pidfd_open, ::getpid(), 0)));
  return pidfd ? share(std::move(pidfd)) : nullptr;
}

bool Process::has_exited() const {
  if (pidfd_) return wait_for_fd(pidfd_->get(), POLLIN, Clock::now());
  // A reused PID makes this say no for too long, which is the safe side.
  return pid_ > 0 && ::kill(pid_, 0) != 0 && errno == ESRCH;
}

const std::uint64_t& address_space() {
  struct Name {
    static std::uint64_t draw() {
      std::random_device source;
      return std::uniform_int_distribution<std::uint64_t>()(source);
    }
    std::uint64_t value = draw();
  };
  return per_process<Name>().value;
}

int usable_cores() {
  cpu_set_t allowed;
  if (::sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace peerlane::os
