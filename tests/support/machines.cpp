#include "support/machines.hpp"

#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <iostream>

#include "sim/hooks.hpp"
#include "support/gpu_calls.hpp"
#include "support/site.hpp"

namespace peerlane::test {
namespace {

void set(const Settings& settings) {
  for (const auto& [name, value] : settings) setenv(name.c_str(), value.c_str(), 1);
}

/// Has `connect` refuse any address that is not as long as one of IPv4. Unlike a network namespace, that
/// needs no privilege.
bool connect_only_by_tcp() {
  std::array<sock_filter, 6> rules{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_connect, 0, 3),
                                    BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, sizeof(sockaddr_in), 1, 0),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ECONNREFUSED),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{rules.size(), rules.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program) == 0;
}

void set_up(const Machines& machines) {
  unsetenv("CUDA_VISIBLE_DEVICES");
  set(machines.both);
  set(machines.far);
  // It leaves its process behind for the next far site.
  FarSite(Place::other_process).call([](Site&) { gpu::call("cuInit", 0U); });
  for (const auto& [name, value] : machines.far) unsetenv(name.c_str());
  set(machines.near);
  gpu::call("cuInit", 0U);
  if (!machines.are_apart) return;
  if (!connect_only_by_tcp() || !FarSite().call([](Site&) { return connect_only_by_tcp(); }))
    throw std::runtime_error("there are no seccomp filters here");
}

[[noreturn]] void run_and_exit(const Machines& machines, const std::function<void()>& body) {
  alarm(95);  // Before the watchdog ends the first process, which would leave this one behind.
  try {
    set_up(machines);
    body();
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
  FarSite::end_idle_processes();
  // GoogleTest prints nothing in such a process, but shows its stderr if it fails.
  const testing::TestResult& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
  std::exit(result.Failed() ? 1 : 0);
}

}  // namespace

Machines nvlink_domain() {
  return {.both = {{"PEERLANE_SIM_MACHINE", "nvlink_domain"}},
          .far = {{"PEERLANE_SIM_HOST", "1"}},
          .are_apart = true};
}

void run_on(const Machines& machines, const std::function<void()>& body) {
  if (!sim::present()) GTEST_SKIP() << "this needs the simulated driver's machines";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run_and_exit(machines, body), testing::ExitedWithCode(0), "");
}

}  // namespace peerlane::test
