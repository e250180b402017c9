#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "os/fd.hpp"
#include "os/thread_pool.hpp"
#include "os/waiting.hpp"

namespace peerlane::os {

/// A context's control thread: runs callbacks for ready descriptors and for timers. Any thread may call it.
/// Callbacks must not block.
class Reactor {
 public:
  using Timer = std::pair<Deadline, std::uint64_t>;

  Reactor();
  Reactor(const Reactor&) = delete;
  Reactor& operator=(const Reactor&) = delete;
  ~Reactor();

  /// Calls `ready` for as long as `fd` is readable or broken. A call may be spurious.
  void watch(int fd, Task ready);
  /// Also calls it while `fd` is writable, or stops doing so.
  void watch_writable(int fd, bool wanted);
  /// Must precede closing `fd`.
  void unwatch(int fd);

  Timer at(Deadline when, Task task);
  void post(Task task) { at(Clock::now(), std::move(task)); }
  void cancel(const Timer& timer);

  /// Ends the thread and drops all callbacks, later ones too.
  void stop();

 private:
  void run();
  void run_due_timers();
  int milliseconds_to_next_timer();
  void control(int operation, int fd, std::uint32_t events);
  void wake();

  Fd epoll_;
  Fd doorbell_;
  std::mutex mutex_;
  std::unordered_map<int, std::shared_ptr<Task>> watched_;
  std::map<Timer, Task> timers_;
  std::uint64_t timers_made_ = 0;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace peerlane::os
