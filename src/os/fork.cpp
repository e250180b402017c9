#include "os/fork.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <vector>

#include "os/waiting.hpp"

namespace peerlane::os {
namespace {

constexpr int forking = -1;

/// The count of `NoFork`s. It is no mutex, since they nest, and a child must release what its parent took.
std::atomic<int> holders;
unsigned depth = 0;

/// Changed only under a `NoFork`, so a child finds it whole and unlocked.
struct Owned {
  std::mutex mutex;
  std::vector<bool> by_number;
};

Owned& owned() {
  static auto* const instance = new Owned;
  return *instance;
}

void before_fork() {
  poll_until(never, [] {
    int none = 0;
    return holders.compare_exchange_strong(none, forking);
  });
}

void in_parent() { holders = 0; }

void in_child() {
  ++depth;
  std::vector<bool>& by_number = owned().by_number;
  for (int number = 0; number < std::ssize(by_number); ++number) {
    if (by_number[number]) ::close(number);
  }
  by_number.clear();
  holders = 0;
}

void watch_for_forks() {
  [[maybe_unused]] static const int registered =
      (owned(), ::pthread_atfork(before_fork, in_parent, in_child));
}

void set_owned(int descriptor, bool is_owned) {
  const std::lock_guard lock(owned().mutex);
  std::vector<bool>& by_number = owned().by_number;
  if (descriptor >= std::ssize(by_number)) by_number.resize(2 * descriptor + 1);
  by_number[descriptor] = is_owned;
}

}  // namespace

unsigned fork_depth() {
  watch_for_forks();
  return depth;
}

NoFork::NoFork() {
  watch_for_forks();
  poll_until(never, [] {
    int seen = holders;
    return seen != forking && holders.compare_exchange_strong(seen, seen + 1);
  });
}

NoFork::~NoFork() { --holders; }

void note_owned(int descriptor) {
  const NoFork no_fork;
  set_owned(descriptor, true);
}

void close_owned(int descriptor) {
  const NoFork no_fork;
  set_owned(descriptor, false);
  ::close(descriptor);
}

}  // namespace peerlane::os
