// How an event loop learns that transfers are done, with no library thread taking the GIL.

#include <nanobind/stl/vector.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "bindings.hpp"

namespace peerlane::python {
namespace {

using namespace nb::literals;

/// The tickets of finished transfers, and a descriptor that is readable while there are any.
class Finished {
 public:
  Finished() : fd_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (fd_ >= 0) return;
    PyErr_SetFromErrno(PyExc_OSError);
    throw nb::python_error();
  }
  Finished(const Finished&) = delete;
  Finished& operator=(const Finished&) = delete;
  ~Finished() { ::close(fd_); }

  int fd() const { return fd_; }

  void add(std::uint64_t ticket) {
    const std::lock_guard lock(mutex_);
    if (tickets_.empty()) ::eventfd_write(fd_, 1);
    tickets_.push_back(ticket);
  }

  std::vector<std::uint64_t> take() {
    const std::lock_guard lock(mutex_);
    eventfd_t raised = 0;
    ::eventfd_read(fd_, &raised);
    return std::exchange(tickets_, {});
  }

 private:
  int fd_;
  std::mutex mutex_;
  std::vector<std::uint64_t> tickets_;
};

class Doorbell {
 public:
  int fileno() const { return finished_->fd(); }
  std::vector<std::uint64_t> answer() { return finished_->take(); }

  std::uint64_t watch(const Transfer& transfer) {
    const std::uint64_t ticket = next_ticket_++;
    // A transfer that nobody awaits any more must not keep the descriptor open.
    const auto ring = [finished = std::weak_ptr(finished_), ticket] {
      if (const auto alive = finished.lock()) alive->add(ticket);
    };
    without_gil([&] { transfer.on_done(ring); });
    return ticket;
  }

 private:
  std::shared_ptr<Finished> finished_ = std::make_shared<Finished>();
  std::uint64_t next_ticket_ = 0;
};

}  // namespace

void bind_doorbell(nb::module_& module) {
  nb::class_<Doorbell>(module, "_Doorbell", nb::is_final())
      .def(nb::init<>())
      .def("fileno", &Doorbell::fileno, "Readable while answer has tickets to give.")
      .def("watch", &Doorbell::watch, "transfer"_a, "A ticket that answer gives once the transfer is done.")
      .def("answer", &Doorbell::answer);
}

}  // namespace peerlane::python
