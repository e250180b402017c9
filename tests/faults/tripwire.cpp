#include "faults/tripwire.hpp"

#include <sys/socket.h>

#include <atomic>
#include <csignal>
#include <cstring>

#include "support/connections.hpp"
#include "wire/frame.hpp"

namespace peerlane::test::tripwire {
namespace {

// Relaxed, so that they hide no race from ThreadSanitizer.
constexpr auto relaxed = std::memory_order_relaxed;
std::atomic<Strike> chosen_strike = Strike::nothing;
std::atomic<std::int64_t> chosen_write = 0;
std::atomic<std::int64_t> writes_so_far = 0;

bool is_heartbeat(const msghdr& message) {
  wire::FrameHeader header;
  if (message.msg_iovlen == 0 || message.msg_iov[0].iov_len < sizeof header) return false;
  std::memcpy(&header, message.msg_iov[0].iov_base, sizeof header);
  return header.type == wire::Type::heartbeat;
}

void before_write(const msghdr& message) {
  if (is_heartbeat(message) || writes_so_far.fetch_add(1, relaxed) != chosen_write.load(relaxed)) return;
  const Strike strike = chosen_strike.exchange(Strike::nothing, relaxed);
  if (strike == Strike::reset_connections) reset_all_connections();
  if (strike == Strike::kill) std::raise(SIGKILL);
  if (strike == Strike::freeze) std::raise(SIGSTOP);
}

}  // namespace

void set(Strike strike, std::int64_t before_write) {
  writes_so_far = 0;
  chosen_write = before_write;
  chosen_strike = strike;
}

void disarm() { chosen_strike = Strike::nothing; }

std::int64_t writes() { return writes_so_far; }

// The linker sends the library's calls of `sendmsg` here.
extern "C" ssize_t __real_sendmsg(int socket, const msghdr* message, int flags);
extern "C" ssize_t __wrap_sendmsg(int socket, const msghdr* message, int flags) {
  before_write(*message);
  return __real_sendmsg(socket, message, flags);
}

}  // namespace peerlane::test::tripwire
