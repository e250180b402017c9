#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <thread>

#include "os/failure.hpp"
#include "os/waiting.hpp"

namespace peerlane::os {

using Task = std::function<void()>;

/// Starts a named thread that receives no signals, since those belong to the application.
std::thread start_thread(const char* name, Task body);

/// Whether `start_thread` started this one.
bool is_library_thread();

/// Runs `task`, and logs what it throws.
void run_logged(const Task& task);

/// Starts threads as tasks need them, up to a limit, and lets idle ones end.
class ThreadPool {
 public:
  static constexpr int unbounded = std::numeric_limits<int>::max();

  ThreadPool(const char* name, int max_threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  /// Waits for every task.
  ~ThreadPool();

  int max_threads() const;

  /// Throws `Error` if no thread can be had.
  void submit(Task task);
  /// For a task whose dropping would pass for success: `refused` is told instead, before it is dropped.
  void submit(Task task, const std::function<void(const Failure&)>& refused);

  /// True if tasks wait for a thread, so that a long task should let them go first.
  bool has_backlog() const;

  /// Waits until every task has run and been destroyed.
  bool drain(Deadline deadline);

  /// Drains, and ends the threads. A later task starts one again.
  void retire();

 private:
  struct State;

  /// Takes the task only if it does not throw.
  void enqueue(Task& task);

  std::shared_ptr<State> state_;
};

}  // namespace peerlane::os
