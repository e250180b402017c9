#include "bench/second_process.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "os/waiting.hpp"
#include "peerlane/error.hpp"

namespace peerlane::cli {

SecondProcess::SecondProcess(std::vector<const char*> arguments) {
  arguments.insert(arguments.begin(), "peerlane");
  arguments.push_back(nullptr);

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    os::throw_errno("making a socket");
  socket_ = os::Fd(ends[0]);
  // No `Fd`, which the child would find closed.
  const int its_end = ends[1];

  const pid_t parent = getpid();
  pid_ = fork();
  if (pid_ != 0) close(its_end);
  if (pid_ < 0) os::throw_errno("starting the second process");
  if (pid_ != 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() == parent && dup2(its_end, STDIN_FILENO) >= 0 && dup2(its_end, STDOUT_FILENO) >= 0) {
    execv("/proc/self/exe", const_cast<char* const*>(arguments.data()));
  }
  _exit(1);
}

SecondProcess::~SecondProcess() {
  const auto ends_soon = [&] {
    return os::poll_until(os::deadline_after(Seconds(5)),
                          [&] { return waitpid(pid_, nullptr, WNOHANG) != 0; });
  };
  shutdown(socket_.get(), SHUT_WR);
  if (ends_soon()) return;
  kill();
  // One that is stuck in a driver survives even that, and is left behind.
  ends_soon();
}

std::string SecondProcess::read_address(TimeLimit timeout) const {
  if (std::optional<std::string> address = read_line(timeout)) return *address;
  throw Error("the second process ended before it was listening");
}

std::optional<std::string> SecondProcess::read_line(TimeLimit timeout) const {
  const os::Deadline deadline = os::deadline_after(timeout);
  std::string line;
  std::array<char, 4096> buffer{};
  while (!line.ends_with('\n')) {
    if (!os::wait_for_fd(socket_.get(), POLLIN, deadline)) throw Timeout("the second process did not answer");
    // Looking first leaves the next line in the socket.
    const ssize_t waiting = recv(socket_.get(), buffer.data(), buffer.size(), MSG_PEEK);
    if (waiting <= 0) return std::nullopt;
    const std::string_view seen(buffer.data(), waiting);
    const std::size_t wanted = std::min(seen.find('\n'), seen.size() - 1) + 1;
    line += seen.substr(0, wanted);
    recv(socket_.get(), buffer.data(), wanted, 0);
  }
  line.pop_back();
  return line;
}

void SecondProcess::write_line(std::string line) const {
  line += '\n';
  TEMP_FAILURE_RETRY(send(socket_.get(), line.data(), line.size(), MSG_NOSIGNAL));
}

void SecondProcess::kill() const { ::kill(pid_, SIGKILL); }

}  // namespace peerlane::cli
