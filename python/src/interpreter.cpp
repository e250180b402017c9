#include "interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <mutex>
#include <string>
#include <vector>

#include "peerlane/context.hpp"
#include "peerlane/log.hpp"

namespace peerlane::python {
namespace {

/// Bounds the queue of a program that does not come back to Python.
constexpr std::size_t max_queued_records = 10'000;

struct Record {
  LogLevel level;
  std::string message;
};

struct Queue {
  std::mutex mutex;
  std::vector<std::shared_ptr<void>> objects;
  std::vector<Record> records;
  std::atomic<bool> filled = false;
  bool drain_requested = false;
  bool closed = false;
};

/// Never destroyed: library threads may outlive static destructors, and what it holds needs the GIL.
Queue& queue() {
  static auto* const instance = new Queue;
  return *instance;
}

int drain_as_pending_call(void* /*unused*/) {
  {
    const std::lock_guard lock(queue().mutex);
    queue().drain_requested = false;
  }
  drain_queue();
  return 0;
}

/// Called with the mutex held, so that the interpreter cannot finish its exit meanwhile.
void request_drain() {
  if (queue().closed) return;
  queue().filled = true;
  if (!queue().drain_requested) {
    queue().drain_requested = Py_AddPendingCall(drain_as_pending_call, nullptr) == 0;
  }
}

void queue_record(LogLevel level, std::string_view message) {
  const std::lock_guard lock(queue().mutex);
  // Half of it is kept for warnings.
  const std::size_t room = level >= LogLevel::warning ? max_queued_records : max_queued_records / 2;
  if (queue().records.size() < room) queue().records.push_back({level, std::string(message)});
  request_drain();
}

/// From `logging.DEBUG` to `logging.ERROR`.
int python_level(LogLevel level) { return 10 * (static_cast<int>(level) + 1); }

void emit(const Record& record) noexcept {
  try {
    const nb::bytes message(record.message.data(), record.message.size());
    // A plain import would ask the interrupted frame for `__import__`, which not every frame has.
    const nb::object package =
        nb::steal(PyImport_ImportModuleLevel("peerlane._log", nullptr, nullptr, nullptr, 0));
    if (!package.is_valid()) throw nb::python_error();
    package.attr("_log").attr("emit")(python_level(record.level), message.attr("decode")("utf-8", "replace"));
  } catch (nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();  // It was meant for the program, so raise it again there.
    } else {
      error.discard_as_unraisable("logging for peerlane");
    }
  }
}

/// Before 3.14, Python ends a daemon thread that asks for the GIL during exit by unwinding its stack,
/// which aborts the process at the first `noexcept` frame. Such a thread sleeps instead.
template <class Take>
void take_gil_or_sleep(Take take) {
  try {
    take();
  } catch (...) {
    for (;;) pause();
  }
}

}  // namespace

void open_queue() {
  pthread_atfork([] { queue().mutex.lock(); }, [] { queue().mutex.unlock(); },
                 [] {
                   queue().records.clear();
                   queue().mutex.unlock();
                 });
  // The logger's own level chooses, and may change at any time.
  set_log_handler(queue_record, LogLevel::debug);
  set_interrupt_check([] {
    const RegainedGil regained;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

void close_queue() {
  drain_queue();
  const std::lock_guard lock(queue().mutex);
  queue().closed = true;
  queue().filled = false;
}

void drain_queue() noexcept {
  if (!queue().filled) return;
  const nb::error_scope keep_raised_exception;
  // Destructors and log handlers may call peerlane, so they run outside the lock.
  std::vector<std::shared_ptr<void>> objects;
  std::vector<Record> records;
  {
    const std::lock_guard lock(queue().mutex);
    objects.swap(queue().objects);
    records.swap(queue().records);
    queue().filled = false;
  }
  for (const Record& record : records) emit(record);
}

std::shared_ptr<void> release_through_queue(std::shared_ptr<void> object) {
  void* const address = object.get();
  // Queued even on a thread that has the GIL: it may hold the library's locks too.
  return {address, [object = std::move(object)](void* /*unused*/) mutable {
            const std::lock_guard lock(queue().mutex);
            queue().objects.push_back(std::move(object));
            request_drain();
          }};
}

ReleasedGil::~ReleasedGil() {
  take_gil_or_sleep([this] { PyEval_RestoreThread(thread_); });
  drain_queue();
}

RegainedGil::RegainedGil() {
  take_gil_or_sleep([this] { state_ = PyGILState_Ensure(); });
}

}  // namespace peerlane::python
