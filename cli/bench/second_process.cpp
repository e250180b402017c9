#include "bench/second_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "peerlane/error.hpp"

namespace peerlane::cli {

SecondProcess::SecondProcess(std::vector<const char*> arguments) {
  arguments.insert(arguments.begin(), "peerlane");
  arguments.push_back(nullptr);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) os::throw_errno("making a pipe");
  output_ = os::Fd(ends[0]);
  const os::Fd write_end(ends[1]);

  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ < 0) os::throw_errno("starting the second process");
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == parent && dup2(write_end.get(), STDOUT_FILENO) >= 0) {
    execv("/proc/self/exe", const_cast<char* const*>(arguments.data()));
  }
  _exit(1);
}

SecondProcess::~SecondProcess() {
  constexpr int patience_ms = 5000;
  pollfd closed{.fd = output_.get(), .events = 0, .revents = 0};
  if (TEMP_FAILURE_RETRY(poll(&closed, 1, patience_ms)) <= 0) kill(pid_, SIGKILL);
  TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
}

std::string SecondProcess::read_address() const {
  std::string address;
  for (char next = 0; TEMP_FAILURE_RETRY(read(output_.get(), &next, 1)) == 1; address += next) {
    if (next == '\n') return address;
  }
  throw Error("the second process ended before it was listening");
}

}  // namespace peerlane::cli
