#include "support/process.hpp"

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <stdexcept>
#include <system_error>
#include <utility>

#include "os/ordered_by_peer.hpp"
#include "support/network.hpp"

namespace peerlane::test {
namespace {

constexpr int parent_socket = STDIN_FILENO;

/// Repeats a partial `send` or `recv`. False if the other side is gone.
template <class Move>
bool move_all(Move move, int socket, void* data, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t moved = move(socket, static_cast<char*>(data) + done, size - done, MSG_NOSIGNAL);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    done += moved;
  }
  return true;
}

bool send_message(int socket, Message& message) {
  std::size_t size = message.bytes().size();
  return move_all(send, socket, &size, sizeof size) && move_all(send, socket, message.bytes().data(), size);
}

std::optional<Message> receive_message(int socket) {
  std::size_t size = 0;
  if (!move_all(recv, socket, &size, sizeof size)) return std::nullopt;
  Message message;
  message.bytes().resize(size);
  if (!move_all(recv, socket, message.bytes().data(), size)) return std::nullopt;
  return message;
}

std::uintptr_t code_origin() { return reinterpret_cast<std::uintptr_t>(&Process::serve); }

int wait_for(pid_t pid, int options = 0) {
  int status = 0;
  while (waitpid(pid, &status, options) < 0 && errno == EINTR) {
  }
  return status;
}

}  // namespace

int Process::serve() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A frozen process would not notice the socket close.
  if (const char* nics = std::getenv("PEERLANE_TEST_FAR_NICS")) setenv("PEERLANE_NICS", nics, 1);
  while (auto request = receive_message(parent_socket)) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    const auto handler = reinterpret_cast<Handler>(code_origin() + request->take<std::uintptr_t>());
    Message reply;
    try {
      const os::OrderedByPeer ordered{};
      reply.put(true);
      handler(*request, reply);
    } catch (const std::exception& error) {
      reply = {};
      reply.put(false);
      reply.put(std::string(error.what()));
    }
    if (!send_message(parent_socket, reply)) break;
  }
  return 0;
}

Process::Process() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  std::string program = "/proc/self/exe";
  std::string argument(flag);
  const std::array<char*, 3> arguments{program.data(), argument.data(), nullptr};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], parent_socket);
  std::optional<Network::Visit> visit;
  if (Network::current() != nullptr) visit.emplace(*Network::current(), Network::Side::far);
  const int error = posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error != 0) {
    close(socket_);
    throw std::system_error(error, std::generic_category(), "posix_spawn");
  }
}

Process::~Process() {
  // Before it begins to exit: LeakSanitizer then stops its threads, and waits for ever if SIGCONT undoes
  // that.
  thaw();
  close(socket_);
  if (!alive()) return;
  EXPECT_EQ(wait_for(pid_), 0) << "the far process did not exit cleanly";
}

void Process::freeze() {
  if (alive() && ::kill(pid_, SIGSTOP) == 0) wait_for(pid_, WUNTRACED);
}

void Process::thaw() {
  { const os::OrderedByPeer before_its_effects{}; }
  if (alive()) ::kill(pid_, SIGCONT);
}

void Process::kill() {
  { const os::OrderedByPeer before_its_effects{}; }
  if (alive() && ::kill(pid_, SIGKILL) == 0) wait_for(std::exchange(pid_, 0));
}

bool Process::has_stopped() const {
  siginfo_t news{};
  return alive() && waitid(P_PID, pid_, &news, WSTOPPED | WNOHANG | WNOWAIT) == 0 && news.si_pid != 0;
}

std::uintptr_t Process::offset_of(Handler handler) {
  return reinterpret_cast<std::uintptr_t>(handler) - code_origin();
}

Message Process::exchange(Message& request) const {
  { const os::OrderedByPeer before_its_effects{}; }
  std::optional<Message> reply = send_message(socket_, request) ? receive_message(socket_) : std::nullopt;
  const os::OrderedByPeer after_its_effects{};
  if (!reply) throw Died();
  if (!reply->take<bool>()) throw std::runtime_error("in the far process: " + reply->take<std::string>());
  return std::move(*reply);
}

}  // namespace peerlane::test
