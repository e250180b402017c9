#include "support/connections.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <filesystem>
#include <string>

namespace peerlane::test {
namespace {

/// Its family is `AF_UNSPEC` if there is none.
sockaddr_un name_from(decltype(getsockname) ask, const os::Fd& socket) {
  sockaddr_un name{};
  socklen_t size = sizeof name - 1;
  ask(socket.get(), reinterpret_cast<sockaddr*>(&name), &size);
  return name;
}

bool is_of_a_context(const sockaddr_un& name) {
  return name.sun_path[0] == '\0' && std::string_view(&name.sun_path[1]).starts_with("peerlane-");
}

bool is_connection(const os::Fd& socket) {
  const sockaddr_un far = name_from(getpeername, socket);
  if (far.sun_family != AF_UNIX) return far.sun_family == AF_INET || far.sun_family == AF_INET6;
  return is_of_a_context(far) || is_of_a_context(name_from(getsockname, socket));
}

bool is_listener(const os::Fd& socket) {
  int listens = 0;
  socklen_t size = sizeof listens;
  return getsockopt(socket.get(), SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens != 0;
}

/// Duplicates of those that this process opened itself.
std::vector<os::Fd> own_sockets(bool (*is_wanted)(const os::Fd&)) {
  std::vector<int> numbers;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
    numbers.push_back(std::stoi(entry.path().filename()));
  std::vector<os::Fd> found;
  // So that no duplicate takes a number that is yet to be looked at.
  const int beyond_all = numbers.back() + 1;
  for (const int number : numbers) {
    // What was inherited is somebody else's. The library opens nothing that would be.
    if (::syscall(SYS_fcntl, number, F_GETFD) != FD_CLOEXEC) continue;
    // Its owner may close it at any time, which does no harm here, but ThreadSanitizer would report.
    os::Fd duplicate(static_cast<int>(::syscall(SYS_fcntl, number, F_DUPFD_CLOEXEC, beyond_all)));
    if (duplicate && is_wanted(duplicate)) found.push_back(std::move(duplicate));
  }
  return found;
}

}  // namespace

std::vector<os::Fd> connections() { return own_sockets(is_connection); }

void reset(const os::Fd& connection) {
  // This makes TCP send a reset and discard what it holds. A Unix socket refuses it.
  const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
  if (::connect(connection.get(), &nowhere, sizeof nowhere) != 0) ::shutdown(connection.get(), SHUT_RDWR);
}

void reset_all_connections() {
  for (const os::Fd& connection : connections()) reset(connection);
}

void refuse_new_connections() {
  for (const os::Fd& listener : own_sockets(is_listener)) ::shutdown(listener.get(), SHUT_RD);
}

}  // namespace peerlane::test
