#include "os/thread_pool.hpp"

#include <pthread.h>

#include <csignal>
#include <deque>

#include "os/failure.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane::os {
namespace {

constexpr std::chrono::seconds idle_thread_life{20};

thread_local bool is_ours = false;

/// A new thread inherits the signal mask, so setting it beforehand leaves no gap.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t asynchronous;
    sigfillset(&asynchronous);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&asynchronous, fault);
    ::pthread_sigmask(SIG_BLOCK, &asynchronous, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

std::thread start_thread(const char* name, Task body) {
  const SignalsBlocked blocked;
  try {
    return std::thread([name, body = std::move(body)] {
      is_ours = true;
      ::pthread_setname_np(::pthread_self(), name);
      run_logged(body);
    });
  } catch (const std::system_error& error) {
    throw Error(
        fmt::format("starting a thread failed: {} (raise `ulimit -u`, or the container's limit on PIDs)",
                    error.code().message()));
  }
}

bool is_library_thread() { return is_ours; }

void run_logged(const Task& task) {
  try {
    task();
  } catch (const std::exception& error) {
    log(LogLevel::error, "a background task failed: {}", error.what());
  }
}

struct ThreadPool::State {
  const char* name = nullptr;
  int max_threads = 0;
  std::mutex mutex;
  std::condition_variable has_task;
  std::condition_variable quieter;
  std::deque<Task> tasks;
  int threads = 0;
  int busy = 0;
  bool retiring = false;

  bool short_of_threads() const { return std::ssize(tasks) > threads - busy; }

  void work() {
    std::unique_lock lock(mutex);
    while (has_task.wait_for(lock, idle_thread_life, [&] { return !tasks.empty() || retiring; }) &&
           !tasks.empty()) {
      Task task = std::move(tasks.front());
      tasks.pop_front();
      ++busy;
      lock.unlock();
      run_logged(task);
      task = nullptr;
      lock.lock();
      if (--busy == 0) quieter.notify_all();
    }
    --threads;
    quieter.notify_all();
  }
};

ThreadPool::ThreadPool(const char* name, int max_threads) : state_(std::make_shared<State>()) {
  state_->name = name;
  state_->max_threads = max_threads;
}

ThreadPool::~ThreadPool() { retire(); }

int ThreadPool::max_threads() const { return state_->max_threads; }

void ThreadPool::submit(Task task) { enqueue(task); }

void ThreadPool::submit(Task task, const std::function<void(const Failure&)>& refused) {
  try {
    enqueue(task);
  } catch (const Error&) {
    refused(Failure::current());
  }
}

void ThreadPool::enqueue(Task& task) {
  // The task may end the pool's life before this returns.
  const std::shared_ptr<State> state = state_;
  {
    const std::lock_guard lock(state->mutex);
    if (std::ssize(state->tasks) >= state->threads - state->busy && state->threads < state->max_threads) {
      try {
        start_thread(state->name, [state] { state->work(); }).detach();
        ++state->threads;
      } catch (const Error&) {
        // Tasks of a pool without a bound may wait for each other, so each needs its own.
        if (state->threads == 0 || state->max_threads == unbounded) throw;
      }
    }
    state->tasks.push_back(std::move(task));
  }
  state->has_task.notify_one();
}

bool ThreadPool::has_backlog() const {
  const std::lock_guard lock(state_->mutex);
  return state_->short_of_threads();
}

bool ThreadPool::drain(Deadline deadline) {
  std::unique_lock lock(state_->mutex);
  return wait_until(state_->quieter, lock, deadline,
                    [&] { return state_->tasks.empty() && state_->busy == 0; });
}

void ThreadPool::retire() {
  std::unique_lock lock(state_->mutex);
  state_->retiring = true;
  state_->has_task.notify_all();
  state_->quieter.wait(lock, [&] { return state_->threads == 0; });
}

}  // namespace peerlane::os
