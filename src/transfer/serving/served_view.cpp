#include "transfer/serving/served_view.hpp"

#include "peerlane/error.hpp"

namespace peerlane::transfer {

ServedView::ServedView(const shares::Shelf& shelf, const peers::Peer& peer, const wire::ChunkRequest& request)
    : transfer_(request.transfer), direction_(request.direction) {
  operand_.sms = request.sms;
  for (const wire::Target& target : request.targets) {
    if (!shares_.contains(target.share)) shares_[target.share] = shelf.opened_by(peer, target.share);
  }
  const Passes passes = enter();
  layout::Effort effort = wire::allowance_for(request.targets);
  for (const wire::Target& target : request.targets) append(*shares_[target.share], target, effort);
}

void ServedView::append(const shares::Share& share, const wire::Target& target, layout::Effort& effort) {
  if (direction_ != route::Direction::get && !share.listing.writable)
    throw AccessDenied("the share is read-only");
  if (target.entry >= share.listing.entries.size()) wire::throw_malformed();
  const shares::Entry& entry = share.listing.entries[target.entry];

  const Device device = entry.region->device();
  if (!regions_.empty() && device != regions_.front()->device()) wire::throw_malformed();
  if (regions_.empty() || regions_.back() != entry.region.get()) regions_.push_back(entry.region.get());
  operand_.residence = device.is_cuda() ? route::Residence::gpu : route::Residence::pageable;
  operand_.gpu = device.index();
  wire::replay(target, entry.selection, entry.region->segments().addresses, effort, operand_.sequence);
}

ServedView::Passes ServedView::enter() const {
  Passes passes;
  for (const auto& [id, share] : shares_) {
    if (!passes.emplace_back(share->served.enter())) shares::revoked_share().raise();
  }
  for (const shares::Region* region : regions_) region->check_intact();
  return passes;
}

bool ServedView::is_revoked() const {
  return std::ranges::any_of(shares_, [](const auto& entry) { return entry.second->is_revoked(); });
}

}  // namespace peerlane::transfer
