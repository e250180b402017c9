#include "shares/import.hpp"

#include "lanes/transport.hpp"
#include "memory/weak_table.hpp"

namespace peerlane::shares {

Import::Owner Import::owner_of(const peers::Terms& terms) {
  return {terms.pid, terms.address_space, terms.pid == 0 ? terms.context : wire::ContextId()};
}

std::shared_ptr<Import> Import::of(const peers::Terms& owner, wire::Offer offer) {
  using Key = std::tuple<Owner, Lane, std::uint64_t>;
  const Key key{owner_of(owner), offer.lane, offer.id};
  return os::per_process<memory::WeakTable<Key, Import>>().find_or(
      key, [&] { return std::make_shared<Import>(owner, std::move(offer)); });
}

Import::Import(const peers::Terms& owner, wire::Offer offer)
    : owner_(owner_of(owner)), offer_(std::move(offer)) {
  const memory::Address end = offer_.address + offer_.size;
  if (end < offer_.address) wire::throw_malformed();
  if (offer_.parts.empty()) extents_.push_back({offer_.address, end, offer_.id});
  for (const wire::OfferPart& part : offer_.parts) {
    const memory::Address start = extents_.empty() ? offer_.address : extents_.back().end;
    if (part.size > end - start) wire::throw_malformed();
    extents_.push_back({start, start + part.size, part.id});
  }
  if (extents_.back().end != end) wire::throw_malformed();
}

bool Import::suits(Device device) const {
  return offer_.lane == Lane::local || offer_.lane == (device.is_cuda() ? Lane::cuda_ipc : Lane::shm);
}

bool Import::contains(memory::Address address, std::uint64_t size) const {
  return address >= offer_.address && size <= offer_.size && offset_of(address) <= offer_.size - size;
}

bool Import::contradicts(const Import& other) const {
  if (this == &other || owner_ != other.owner_ || offer_.lane != other.offer_.lane) return false;
  if (extents_.back().end <= other.offer_.address || other.extents_.back().end <= offer_.address)
    return false;
  // Neighbouring tensors of one range share the chunk between them, which is no contradiction.
  auto ours = extents_.begin();
  auto theirs = other.extents_.begin();
  while (ours != extents_.end() && theirs != other.extents_.end()) {
    if (ours->start < theirs->end && theirs->start < ours->end && ours->id != theirs->id) return true;
    ++(ours->end <= theirs->end ? ours : theirs);
  }
  return false;
}

std::shared_ptr<memory::Block> Import::map(int gpu) {
  const std::lock_guard lock(mutex_);
  if (const auto known = blocks_.find(gpu); known != blocks_.end()) return known->second;
  std::shared_ptr<memory::Block> block = blocks_.empty() ? nullptr : blocks_.begin()->second;
  if (!block || !block->admit(gpu)) block = lanes::transport(offer_.lane).map(offer_, gpu);
  blocks_[gpu] = block;
  offer_.attached = nullptr;
  offer_.parts.clear();
  is_mapped_ = true;
  return block;
}

}  // namespace peerlane::shares
