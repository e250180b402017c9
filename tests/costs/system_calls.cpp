// A seccomp filter holds each call until a thread has counted it and let it go on.

#include "costs/system_calls.hpp"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <future>
#include <thread>
#include <vector>

namespace peerlane::test {
namespace {

constexpr unsigned uncounted[] = {
    SYS_futex, SYS_sched_yield, SYS_clock_nanosleep, SYS_clock_gettime,
    SYS_ppoll, SYS_epoll_pwait, SYS_exit_group,
#ifdef SYS_poll
    SYS_poll,  SYS_epoll_wait,
#endif
};

std::atomic<std::int64_t> count;

/// Whether malloc gives memory back and takes it again would depend on where its blocks happen to lie. This
/// runs in the far process too.
[[gnu::constructor]] void keep_freed_memory() {
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
}

/// Gives the descriptor that hears of the calls, or -1.
int install_filter() {
  std::vector<sock_filter> steps{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const unsigned number : uncounted) {
    steps.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1));
    steps.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  steps.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF));
  const sock_fprog program{static_cast<unsigned short>(steps.size()), steps.data()};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return -1;
  return static_cast<int>(
      syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program));
}

void count_calls(std::future<int> installed) {
  for (const int listener = installed.get(); listener >= 0;) {
    seccomp_notif call{};
    if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) != 0) continue;
    ++count;
    seccomp_notif_resp answer{call.id, 0, 0, SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
  }
}

}  // namespace

bool count_system_calls() {
  static const bool is_counting = [] {
    // Started first, so that the filter does not hold its own calls.
    std::promise<int> installed;
    std::thread(count_calls, installed.get_future()).detach();
    const int listener = install_filter();
    installed.set_value(listener);
    return listener >= 0;
  }();
  return is_counting;
}

std::int64_t system_calls() { return count; }

}  // namespace peerlane::test
