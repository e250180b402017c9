#include "transfer/status.hpp"

#include "os/log.hpp"

namespace peerlane::transfer {

Status::~Status() {
  if (is_settled() && failure() && !observed) {
    os::log(LogLevel::warning, "a transfer that nobody waited for failed: {}", failure()->message);
  }
}

Route Status::Summary::route() const {
  Route route = itinerary ? itinerary->route() : Route{lane, std::string(method), false, {}};
  if (route.lane != lane)
    route = {lane, "served by the owner's threads over sockets", true, std::move(route.reasons)};
  route.fallback = route.fallback || remarks.has_fallback;
  route.reasons.insert(route.reasons.end(), remarks.reasons.begin(), remarks.reasons.end());
  return route;
}

Status::Summary Status::summary() const {
  const std::lock_guard lock(details_mutex_);
  return summary_;
}

void Status::describe(Summary summary) {
  const std::lock_guard lock(details_mutex_);
  std::swap(summary_, summary);
}

void Status::remark(const route::Remark& remark) {
  constexpr std::size_t most_reasons = 16;
  if (whole_) whole_->remark(remark);
  const std::lock_guard lock(details_mutex_);
  Remarks& remarks = summary_.remarks;
  if (remarks.reasons.size() < most_reasons && std::ranges::count(remarks.reasons, remark.reason) == 0)
    remarks.reasons.push_back(remark.reason);
  remarks.has_fallback = remarks.has_fallback || remark.is_fallback;
  remarks.diverted_bytes += remark.diverted_bytes;
  summary_.lane = remarks.lane_for(summary_.lane, summary_.bytes);
}

void Status::advance(std::uint64_t bytes) {
  if (whole_) whole_->advance(bytes);
  advanced_ += bytes;
}

std::uint64_t Status::bytes_done() const {
  const bool has_succeeded = is_settled() && !failure();
  const std::lock_guard lock(details_mutex_);
  return has_succeeded ? summary_.bytes : std::min(summary_.bytes, advanced_.load());
}

void Status::note_wait(Awaited awaited) {
  if (whole_) {
    const std::lock_guard lock(whole_->details_mutex_);
    whole_->part_ = weak_from_this();
  }
  const std::lock_guard lock(details_mutex_);
  awaited_ = std::move(awaited);
}

std::string Status::describe_wait() const {
  std::unique_lock lock(details_mutex_);
  const std::shared_ptr<const Status> part = part_.lock();
  const Awaited awaited = awaited_;
  const std::shared_ptr<const Itinerary> itinerary = summary_.itinerary;
  lock.unlock();
  return part && !part->is_settled() ? part->describe_wait() : transfer::describe(awaited, itinerary.get());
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
