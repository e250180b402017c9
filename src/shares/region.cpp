#include "shares/region.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "copier/copier.hpp"
#include "cuda/gpu.hpp"
#include "cuda/gpudirect.hpp"
#include "lanes/rdma/keys.hpp"
#include "lanes/transport.hpp"
#include "peerlane/error.hpp"
#include "probe/machine.hpp"
#include "route/thresholds.hpp"
#include "shares/mapping_cache.hpp"

namespace peerlane::shares {
namespace {

std::atomic<std::uint64_t> regions_made;

std::optional<Device> claimed_device(std::span<const Tensor> tensors) {
  std::optional<Device> claimed;
  for (const Tensor& tensor : tensors) {
    if (claimed && tensor.device && *tensor.device != *claimed) {
      throw std::invalid_argument(
          fmt::format("a list has tensors on {} and on {}; for those use a bundle (a dict)",
                      to_string(*claimed), to_string(*tensor.device)));
    }
    if (!claimed) claimed = tensor.device;
  }
  return claimed;
}

[[noreturn]] void throw_closed() { throw Revoked("the region has been closed; register the memory again"); }

template <class T>
bool add_if_new(std::vector<T>& values, const T& value) {
  if (std::ranges::find(values, value) != values.end()) return false;
  values.push_back(value);
  return true;
}

/// Descriptors and legacy handles mean nothing on another machine. False if that leaves some of it unnamed.
bool keep_only_fabric_handles(wire::Offer& offer) {
  if (offer.parts.empty()) offer.parts.push_back({offer.id, offer.size, offer.fabric});
  offer.attached = nullptr;
  for (wire::OfferPart& part : offer.parts) part.attached = nullptr;
  return std::ranges::none_of(offer.parts, [](const wire::OfferPart& part) { return part.fabric.empty(); });
}

}  // namespace

Region::Region(std::span<const Tensor> tensors, bool stacked)
    : id_(++regions_made),
      described_(layout::describe(tensors, stacked)),
      whereabouts_(described_.segments, claimed_device(tensors)),
      stacked_(stacked),
      read_only_(std::ranges::any_of(tensors, &Tensor::read_only)),
      has_owners_(std::ranges::all_of(tensors, [](const Tensor& tensor) { return tensor.owner != nullptr; })),
      tensors_(tensors.begin(), tensors.end()) {
  if (!device().is_cuda()) return;
  for (const Tensor& tensor : tensors) add_if_new(stream_sources_, tensor.current_stream);
  copier::Copier::prepare(device().index());
}

Tensor Region::tensor() const {
  if (stacked_) throw std::invalid_argument("a region made of a list of tensors has no single address");
  const std::lock_guard lock(mutex_);
  if (tensors_.empty()) throw_closed();
  Tensor tensor = tensors_.front();
  tensor.device = device();
  return tensor;
}

sync::Turnstile::Pass Region::use() {
  sync::Turnstile::Pass pass = users_.enter();
  if (!pass) throw_closed();
  return pass;
}

void Region::check_open() const {
  if (users_.is_shut()) throw_closed();
}

void Region::check_intact() const {
  check_open();
  if (!whereabouts_.unchanged()) {
    throw Revoked("the GPU memory under a region has been freed or replaced; register it again");
  }
}

void Region::prepare_offers() {
  const std::lock_guard lock(mutex_);
  if (!tensors_.empty())
    offers_on(route::mapping_lane(route::Distance::same_machine, {}, device().is_cuda()));
}

const Region::Offers& Region::offers_on(Lane lane) {
  const auto [entry, is_new] = offers_.try_emplace(lane);
  Offers& offers = entry->second;
  if (!is_new) return offers;
  try {
    std::set<std::uint64_t> seen;
    for (std::size_t i = 0; i < segments().addresses.size(); ++i) {
      wire::Offer offer =
          lanes::transport(lane).offer(segments().addresses[i], segments().sizes[i], device());
      offers.by_segment.push_back(offer.id);
      if (seen.insert(offer.id).second) offers.distinct.push_back(std::move(offer));
    }
  } catch (const Unsupported& error) {
    offers = {{}, {}, {error.what(), false}};
  } catch (const Error& error) {
    offers = {{}, {}, {error.what(), true}};
  }
  return offers;
}

const Region::Offers& Region::offers_by_fabric() {
  if (fabric_offers_) return *fabric_offers_;
  Offers offers = offers_on(Lane::cuda_ipc);
  if (!offers.obstacle.cause.empty() || !std::ranges::all_of(offers.distinct, keep_only_fabric_handles))
    offers = {{}, {}, {"it has no fabric handle"}};
  return fabric_offers_.emplace(std::move(offers));
}

const Region::Offers* Region::offers_for(const peers::Terms& terms) {
  const Lane lane = route::mapping_lane(terms.distance, terms.common_lanes(), device().is_cuda());
  if (!terms.common_lanes().has(lane)) return nullptr;
  if (terms.distance != route::Distance::network) return &offers_on(lane);
  return lane == Lane::cuda_ipc ? &offers_by_fabric() : nullptr;
}

bool Region::announce(const peers::SharedPeer& peer) {
  const peers::Terms& terms = peer->terms();
  const std::lock_guard lock(mutex_);
  const Offers* offers = offers_for(terms);
  const bool is_offered = offers != nullptr && !offers->distinct.empty();
  if (announced_to_.contains(terms.session)) return is_offered;
  std::erase_if(announced_to_, [](const auto& entry) { return entry.second.expired(); });

  wire::Region message{id_, {}, segments(), {}, "it was not offered for mapping"};
  if (const int gpu = device().index(); device().is_cuda()) {
    message.gpu = {static_cast<std::uint16_t>(gpu), cuda::uuid_of(gpu)};
  }
  if (is_offered && terms.distance == route::Distance::network)
    message.domain = probe::nvlink_domain_of(cuda::uuid_of(device().index()));
  if (terms.distance == route::Distance::network || terms.against_rdma.cause.empty()) message.place = place();
  if (offers != nullptr) {
    for (const wire::Offer& offer : offers->distinct) {
      for (const wire::OfferPart& part : offer.parts) peer->send(part);
      peer->send(offer);
    }
    message.offers = offers->by_segment;
    message.obstacle = offers->obstacle.cause;
    message.unexpected = offers->obstacle.unexpected;
  }
  peer->send(message);
  announced_to_[terms.session] = peer;
  return is_offered;
}

os::Place Region::place() const {
  std::call_once(placed_, [this] {
    if (device().is_cuda()) {
      place_ = cuda::place_of(device().index());
    } else if (whole().nbytes() > 0) {
      place_ = os::place_of_host_memory(segments().addresses.front());
    }
  });
  return place_;
}

verbs::Key Region::key_at(verbs::Device& nic, std::size_t segment, layout::Address address,
                          verbs::Access access) const {
  using route::thresholds::registration_window;
  const layout::Address start = segments().addresses[segment];
  const std::uint64_t offset = (address - start) / registration_window * registration_window;
  lanes::rdma::Memory memory{id_, start + offset,
                             std::min(registration_window, segments().sizes[segment] - offset)};
  if (device().is_cuda()) memory.gpu = device().index();
  has_keys_ = true;
  return lanes::rdma::key_for(nic, memory, access);
}

void Region::lend(const peers::SharedPeer& peer) {
  const Offers* offers = offers_for(peer->terms());
  if (offers == nullptr || peer->is_lost()) return;
  for (const wire::Offer& offer : offers->distinct) {
    if (offer.lane != Lane::local) Loans::of_process().add(peer, offer);
  }
}

void Region::release() {
  std::vector<Tensor> dropped_after_unlocking;
  const std::lock_guard lock(mutex_);
  if (tensors_.empty()) return;
  const bool keep = keeps_mappings_;
  for (const auto& [session, announced] : std::exchange(announced_to_, {})) {
    const peers::SharedPeer peer = announced.lock();
    if (!peer) continue;
    peer->send(wire::ForgetRegion{id_, keep});
    if (keep) os::run_logged([&] { lend(peer); });
  }
  if (!keep) Loans::of_process().recall(segments());
  if (has_keys_) verbs::forget_registrations(id_);
  offers_.clear();
  fabric_offers_.reset();
  dropped_after_unlocking.swap(tensors_);
}

void add_current_streams(sync::Prerequisites& prerequisites, std::span<const SharedRegion> regions) {
  std::vector<std::pair<int, CurrentStream>> asked;
  for (const SharedRegion& region : regions) {
    const int gpu = region->device().index();
    for (const CurrentStream source : region->stream_sources()) {
      if (!add_if_new(asked, {gpu, source})) continue;
      prerequisites.add_stream(gpu,
                               static_cast<cuda::StreamHandle>(source != nullptr ? source(gpu) : nullptr));
    }
  }
}

}  // namespace peerlane::shares
