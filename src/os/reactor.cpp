#include "os/reactor.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>
#include <span>

namespace peerlane::os {

Reactor::Reactor()
    : epoll_(Fd::checked(::epoll_create1(EPOLL_CLOEXEC), "epoll_create1")),
      doorbell_(Fd::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {
  watch(doorbell_.get(), [this] {
    eventfd_t rings = 0;
    ::eventfd_read(doorbell_.get(), &rings);
  });
  thread_ = start_thread("peerlane-ctl", [this] { run(); });
}

Reactor::~Reactor() { stop(); }

void Reactor::watch(int fd, Task ready) {
  const std::lock_guard lock(mutex_);
  if (stopped_) return;
  control(EPOLL_CTL_ADD, fd, EPOLLIN);
  watched_[fd] = std::make_shared<Task>(std::move(ready));
}

void Reactor::watch_writable(int fd, bool wanted) {
  const std::lock_guard lock(mutex_);
  if (watched_.contains(fd)) control(EPOLL_CTL_MOD, fd, wanted ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void Reactor::unwatch(int fd) {
  decltype(watched_)::node_type destroyed_after_unlocking;
  const std::lock_guard lock(mutex_);
  destroyed_after_unlocking = watched_.extract(fd);
  if (destroyed_after_unlocking) control(EPOLL_CTL_DEL, fd, 0);
}

Reactor::Timer Reactor::at(Deadline when, Task task) {
  const std::lock_guard lock(mutex_);
  const Timer timer{when, ++timers_made_};
  if (stopped_) return timer;
  timers_.emplace(timer, std::move(task));
  if (timers_.begin()->first == timer) wake();
  return timer;
}

void Reactor::cancel(const Timer& timer) {
  decltype(timers_)::node_type destroyed_after_unlocking;
  const std::lock_guard lock(mutex_);
  destroyed_after_unlocking = timers_.extract(timer);
}

void Reactor::stop() {
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(stopped_, true)) return;
    wake();
  }
  thread_.join();
  decltype(watched_) watched;
  decltype(timers_) timers;
  const std::lock_guard lock(mutex_);
  watched.swap(watched_);
  timers.swap(timers_);
  epoll_ = {};
  doorbell_ = {};
}

void Reactor::run() {
  std::vector<epoll_event> events(64);
  while (true) {
    const int room = static_cast<int>(events.size());
    const int count = ::epoll_wait(epoll_.get(), events.data(), room, milliseconds_to_next_timer());
    if (count == room) events.resize(2 * events.size());
    // As after a freeze. Timers must not judge peers silent before all their sockets are read.
    if (count < 0 || count == room) continue;
    for (const epoll_event& event : std::span(events).first(count)) {
      std::unique_lock lock(mutex_);
      const auto found = watched_.find(event.data.fd);
      if (found == watched_.end()) continue;
      const std::shared_ptr<Task> ready = found->second;
      lock.unlock();
      run_logged(*ready);
    }
    run_due_timers();
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
  }
}

void Reactor::run_due_timers() {
  const Deadline now = Clock::now();
  while (true) {
    std::unique_lock lock(mutex_);
    if (timers_.empty() || timers_.begin()->first.first > now) return;
    const auto due = timers_.extract(timers_.begin());
    lock.unlock();
    run_logged(due.mapped());
  }
}

int Reactor::milliseconds_to_next_timer() {
  using namespace std::chrono;
  const std::lock_guard lock(mutex_);
  const Deadline next = timers_.empty() ? never : timers_.begin()->first.first;
  const auto left = std::clamp<Duration>(next - Clock::now(), Duration::zero(), hours(1));
  return static_cast<int>(ceil<milliseconds>(left).count());
}

void Reactor::control(int operation, int fd, std::uint32_t events) {
  epoll_event event{events, {.fd = fd}};
  if (::epoll_ctl(epoll_.get(), operation, fd, &event) != 0) throw_errno("epoll_ctl");
}

void Reactor::wake() { ::eventfd_write(doorbell_.get(), 1); }

}  // namespace peerlane::os
