#include "transfer/status.hpp"

#include "os/log.hpp"

namespace peerlane::transfer {

Status::~Status() {
  if (is_settled() && failure() && !observed) {
    os::log(LogLevel::warning, "a transfer that nobody waited for failed: {}", failure()->message);
  }
}

Status::Summary Status::summary() const {
  const std::lock_guard lock(details_mutex_);
  return summary_;
}

void Status::describe(Summary summary) {
  const std::lock_guard lock(details_mutex_);
  std::swap(summary_, summary);
}

void Status::stop(const os::Failure& cause) {
  if (cause.kind != os::Failure::Kind::cancelled) fail(cause);
  std::unique_lock lock(details_mutex_);
  if (!stop_cause_) stop_cause_ = cause;
  stopped_ = true;
  const os::Task wake = wake_;
  lock.unlock();
  if (wake) wake();
}

std::optional<os::Failure> Status::cause_to_stop() const {
  if (!stopped_) return whole_ ? whole_->cause_to_stop() : std::nullopt;
  const std::lock_guard lock(details_mutex_);
  return stop_cause_;
}

void Status::on_stop(os::Task wake) {
  if (whole_) whole_->on_stop(wake);
  const std::lock_guard lock(details_mutex_);
  wake_.swap(wake);
}

void Status::fail(const os::Failure& failure) {
  {
    const std::lock_guard lock(details_mutex_);
    if (failed_ || is_settled()) return;
    first_failure_ = failure;
    failed_ = true;
  }
  if (whole_) whole_->fail(failure);
}

std::optional<os::Failure> Status::failure_so_far() const {
  if (!failed_) return std::nullopt;
  const std::lock_guard lock(details_mutex_);
  return first_failure_;
}

void Status::finish() { settle(failure_so_far()); }

}  // namespace peerlane::transfer
