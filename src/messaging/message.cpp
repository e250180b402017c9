#include "messaging/message.hpp"
#include <fmt/core.h>

namespace peerlane::messaging {

std::optional<layout::Address> single_run(const shares::View& view) {
  const layout::Layout& layout = view.selection().layout;
  if (view.selection().nbytes() == 0) return 0;
  if (layout.pieces || !layout.outer_dims().empty()) return std::nullopt;
  return layout::address_of(view.segments().addresses, layout.origin);
}

std::optional<std::span<char>> in_place(const shares::View& view) {
  const std::optional<layout::Address> address = view.device().is_cuda() ? std::nullopt : single_run(view);
  if (!address) return std::nullopt;
  return std::span(reinterpret_cast<char*>(*address), view.selection().nbytes());
}

Lane letter_lane(const peers::Peer& peer) {
  const peers::Terms& terms = peer.terms();
  const route::LaneSet lanes = terms.common_lanes();
  if (terms.distance == route::Distance::network)
    return peer.is_heard_by_rdma() || !lanes.has(Lane::tcp) ? Lane::rdma : Lane::tcp;
  if (terms.distance == route::Distance::same_process && lanes.has(Lane::local)) return Lane::local;
  for (const Lane lane : {Lane::shm, Lane::tcp, Lane::rdma}) {
    if (lanes.has(lane)) return lane;
  }
  return Lane::cuda_ipc;
}

bool has_envelope_ring(Lane lane) { return lane != Lane::tcp && lane != Lane::rdma; }

transfer::Status::Summary letter_summary(Lane lane, std::uint64_t bytes) {
  return {nullptr, bytes, lane,
          has_envelope_ring(lane) ? "a small message, through a shared ring"
                                  : "a small message, on the control connection"};
}

transfer::Status::Summary letter_summary(const peers::Peer& peer, std::uint64_t bytes) {
  return letter_summary(letter_lane(peer), bytes);
}

transfer::SharedStatus finished_letter(Lane lane, std::uint64_t bytes) {
  auto status = std::make_shared<transfer::Status>();
  status->describe(letter_summary(lane, bytes));
  status->finish();
  return status;
}

shares::View view_of(const std::shared_ptr<std::string>& bytes) {
  const Tensor tensor{
      .data = bytes->data(), .shape = {std::ssize(*bytes)}, .device = Device::cpu(), .owner = bytes};
  return shares::View::of(tensor);
}

Message::Message(Passes passes, Posting&& asked, transfer::SharedStatus status, transfer::Traffic& traffic)
    : in_flight_(std::move(passes.in_flight)),
      traffic_(traffic),
      posting_(std::move(asked)),
      use_(std::move(passes.use)),
      status_(std::move(status)) {}

Message::~Message() {
  passage = nullptr;
  use_ = nullptr;
  posting_.view = nullptr;
  if (counts) {
    const transfer::Status::Summary summary = status_->summary();
    traffic_.ledger.record(*posting_.peer, summary.lane, summary.bytes, status_->has_failed());
  }
  trace_.reset();
  traffic_.finish(*status_);
}

void Message::trace_as(std::string_view verb) {
  if (os::is_traced()) trace_.emplace(fmt::format("{} {} B, tag {}", verb, posting_.bytes(), posting_.tag));
}

std::optional<os::Failure> Message::cause_to_stop() const {
  if (auto cause = status_->cause_to_stop()) return cause;
  return in_flight_->is_shut() ? std::optional(transfer::context_closed()) : std::nullopt;
}

bool Message::fail_if_stopped() {
  if (const auto cause = cause_to_stop()) fail(*cause);
  return status_->has_failed();
}

transfer::Errand Message::part(std::function<void(transfer::Status&)> last_step) const {
  return {.status = std::make_shared<transfer::Status>(status_),
          .last_step = std::move(last_step),
          .counts = false};
}

}  // namespace peerlane::messaging
