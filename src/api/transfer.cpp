#include "api/handles.hpp"
#include "peerlane/error.hpp"

namespace peerlane {

using detail::Access;

std::optional<sync::Prerequisites> detail::to_prerequisites(const std::optional<After>& after) {
  if (!after) return std::nullopt;
  sync::Prerequisites prerequisites;
  for (const auto& earlier : *after) {
    if (const auto* transfer = std::get_if<Transfer>(&earlier)) {
      Access::of(*transfer).status->followed = true;
      prerequisites.add_outcome(Access::of(*transfer).status);
    } else {
      prerequisites.add_event(static_cast<cuda::EventHandle>(std::get<CudaEvent>(earlier).handle));
    }
  }
  return prerequisites;
}

Transfer detail::start(const SharedCore& core, const transfer::Prepared& prepared,
                       const CopyOptions& options) {
  return Access::make<Transfer>(
      TransferHandle{core, core->engine.start(prepared, to_prerequisites(options.after), options.notice)});
}

void Transfer::wait(TimeLimit timeout) const {
  const auto& [core, status] = Access::of(*this);
  if (!core->engine.wait(*status, os::deadline_after(timeout))) {
    throw Timeout("the transfer is still running, or waiting for earlier work; wait again, or cancel it");
  }
  status->observed = true;
  if (status->failure()) status->failure()->raise();
}

bool Transfer::done() const noexcept { return !handle_ || handle_->status->is_settled(); }

std::exception_ptr Transfer::error() const {
  transfer::Status& status = *Access::of(*this).status;
  if (!status.is_settled() || !status.failure()) return nullptr;
  status.observed = true;
  return status.failure()->exception();
}

bool Transfer::cancel(TimeLimit timeout) const {
  const auto& [core, status] = Access::of(*this);
  const os::Deadline deadline = os::deadline_after(timeout);
  status->cancelled = true;
  if (!core->engine.wait(*status, deadline)) {
    throw StillInUse("the transfer has been told to stop, but still touches its memory; repeat this call");
  }
  const bool won = status->failure() && status->failure()->kind == os::Failure::Kind::cancelled;
  if (won) status->observed = true;
  return won;
}

Lane Transfer::lane() const { return Access::of(*this).status->itinerary->lane(); }
Route Transfer::route() const { return Access::of(*this).status->itinerary->route(); }
std::uint64_t Transfer::nbytes() const { return Access::of(*this).status->itinerary->bytes; }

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
