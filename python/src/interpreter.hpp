#pragma once

// The GIL. Library threads never take it, so what they have for Python waits in a queue.

#include <nanobind/nanobind.h>

#include <memory>
#include <utility>

namespace peerlane::python {

namespace nb = nanobind;

/// Starts sending the library's log to the logger "peerlane", and lets Ctrl-C into its untimed waits.
void open_queue();

/// For interpreter exit. What is queued later stays there: objects are leaked, and records are not shown.
void close_queue();

/// Drops the queued objects, and emits the queued log records. Needs the GIL.
void drain_queue() noexcept;

/// Holds `object`, whose destructor needs the GIL. The result may be released on any thread.
std::shared_ptr<void> release_through_queue(std::shared_ptr<void> object);

/// Lets other Python threads run while it lives, and drains the queue afterwards.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* thread_;
};

/// Takes the GIL back, for a callback on a thread that is inside `ReleasedGil`.
class RegainedGil {
 public:
  RegainedGil();
  RegainedGil(const RegainedGil&) = delete;
  RegainedGil& operator=(const RegainedGil&) = delete;
  ~RegainedGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_{};
};

template <class Call>
decltype(auto) without_gil(Call&& call) {
  const ReleasedGil released;
  return std::forward<Call>(call)();
}

}  // namespace peerlane::python
