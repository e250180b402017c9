#include "api/handles.hpp"
#include "peerlane/error.hpp"

namespace peerlane {

using detail::Access;

void Transfer::wait(TimeLimit timeout) const {
  const auto& [core, status, receiver] = Access::of(*this);
  const os::Deadline deadline = os::deadline_after(timeout);
  if (!status->is_settled()) core->check_not_inherited();
  if (captured() && !done()) {
    if (const std::exception_ptr failure = error()) std::rethrow_exception(failure);
    throw Unsupported(
        "this transfer is in a CUDA graph; synchronise the graph's stream, and then look at its error");
  }
  if (receiver && !status->is_settled()) receiver->wait_briefly(*status, deadline);
  if (!core->engine.wait(*status, deadline)) {
    throw Timeout(
        "the transfer is still running, or waiting for earlier work or its peer; wait again, or cancel it");
  }
  status->observed = true;
  if (status->failure()) status->failure()->raise();
}

bool Transfer::done() const noexcept {
  if (handle_) handle_->attend();
  return !handle_ || handle_->status->is_settled();
}

bool Transfer::captured() const { return Access::of(*this).status->inspect_replays != nullptr; }

std::exception_ptr Transfer::error() const {
  transfer::Status& status = *Access::of(*this).status;
  handle_->attend();
  if (captured()) status.inspect_replays();
  std::optional<os::Failure> failure;
  if (status.is_settled()) {
    failure = status.failure();
  } else if (captured()) {
    failure = status.failure_so_far();
  }
  if (!failure) return nullptr;
  status.observed = true;
  return failure->exception();
}

void Transfer::on_done(std::function<void()> then) const {
  if (!then) throw std::invalid_argument("on_done needs a function");
  Access::of(*this).attend();
  handle_->status->then(std::move(then));
}

bool Transfer::cancel(TimeLimit timeout) const {
  const auto& [core, status, receiver] = Access::of(*this);
  const os::Deadline deadline = os::deadline_after(timeout);
  if (!status->is_settled()) core->check_not_inherited();
  if (!done()) status->stop({os::Failure::Kind::cancelled, "the transfer was cancelled"});
  if (captured() && !done())
    throw StillInUse("this transfer is in a CUDA graph, which holds its memory until it is destroyed");
  if (!core->engine.wait(*status, deadline)) {
    throw StillInUse("the transfer has been told to stop, but still touches its memory; repeat this call");
  }
  const bool won = status->failure() && status->failure()->kind == os::Failure::Kind::cancelled;
  if (won) status->observed = true;
  return won;
}

Lane Transfer::lane() const { return Access::of(*this).status->summary().lane; }
Route Transfer::route() const { return Access::of(*this).status->summary().route(); }
std::uint64_t Transfer::nbytes() const { return Access::of(*this).status->summary().bytes; }

Plan::Plan(std::unique_ptr<detail::PlanHandle> handle) : handle_(std::move(handle)) {}
Plan::Plan(Plan&&) noexcept = default;
Plan& Plan::operator=(Plan&&) noexcept = default;
Plan::~Plan() = default;

Transfer Plan::start(const CopyOptions& options) const {
  const auto& [core, prepared] = Access::of(*this);
  core->check_open();
  for (const shares::SharedRegion& region : prepared.regions) region->check_intact();
  return detail::start(core, prepared, options);
}

Lane Plan::lane() const { return Access::of(*this).prepared.itinerary->lane(); }
Route Plan::route() const { return Access::of(*this).prepared.itinerary->route(); }
std::uint64_t Plan::nbytes() const { return Access::of(*this).prepared.itinerary->bytes; }

}  // namespace peerlane
