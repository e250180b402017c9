#include "transfer/itinerary.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "copier/copy_call.hpp"
#include "layout/align.hpp"
#include "route/thresholds.hpp"
#include "transfer/between_gpus.hpp"

namespace peerlane::transfer {
namespace {

using route::Residence;
using shares::View;

std::atomic<std::uint64_t> legs_made;

/// One pair, and the way that it will go.
struct Routed {
  const View* near;
  const View* far;
  route::Facts facts{};
  route::Choice choice{};
  int far_gpu = 0;
  std::shared_ptr<const shares::Mapping> mapping{};
  shares::Tenancy::Claim claim{};

  std::span<const layout::Address> far_addresses() const {
    return mapping ? mapping->addresses : far->segments().addresses;
  }
};

Residence residence_of(const View& view) {
  return view.device().is_cuda() ? Residence::gpu : Residence::pageable;
}

/// What routes the pairs between two GPUs. Most transfers have none, and never make it.
class Crossings {
 public:
  Crossings(Router* router, std::span<const Pair> pairs) : router_(router), pairs_(pairs) {}

  /// False if the pair is not of that kind.
  bool route(Routed& pair, Lane lane) {
    if (!pair.facts.two_gpus || router_ == nullptr) return false;
    if (!between_) between_ = std::make_unique<BetweenGpus>(*router_, pairs_);
    auto [crossing, mapped] =
        between_->route(*pair.near, *pair.far, pair.facts.direction == route::Direction::get, lane);
    pair.facts.crossing = std::move(crossing);
    pair.facts.mapping = std::move(mapped.obstacle);
    pair.mapping = std::move(mapped.mapping);
    return true;
  }

  /// What the options have against the near GPU touching memory on another machine. Empty if nothing.
  std::string against_fabric(bool is_get) {
    if (router_ == nullptr) return "";
    if (!fabric_bytes_) {
      fabric_bytes_ = 0;
      for (const Pair& pair : pairs_) {
        const View& far = pair.dst->is_far() ? *pair.dst : *pair.src;
        if (far.is_far() && far.share()->tenancy && far.device().is_cuda())
          *fabric_bytes_ += far.selection().nbytes();
      }
    }
    return route::against_fabric_access(is_get, *fabric_bytes_, router_->routing());
  }

  void record_in(Itinerary& itinerary) const {
    if (between_) itinerary.peer_access = between_->peer_access();
  }

 private:
  Router* router_;
  std::span<const Pair> pairs_;
  std::unique_ptr<BetweenGpus> between_;
  std::optional<std::uint64_t> fabric_bytes_;
};

/// Whether the two machines are of one NVLink domain is found by mapping. The memory then counts as the near
/// GPU's.
void route_by_fabric(Routed& pair, Crossings& crossings) {
  const shares::FarShare& share = *pair.far->share();
  route::Facts& facts = pair.facts;
  const std::optional<int> gpu =
      facts.near == Residence::gpu ? pair.near->device().index() : cuda::any_gpu_in_use();
  facts.has_fabric_handle = true;
  pair.far_gpu = gpu.value_or(0);
  facts.mapping = {crossings.against_fabric(facts.direction == route::Direction::get)};
  if (!gpu) facts.mapping = {"this process has no CUDA context, and none is made unasked"};
  if (route::choose(facts).way != route::Way::mapped || share.is_known_revoked()) return;
  shares::FarRegion::Attempt attempt = share.tenancy->reach.map(pair.far->far_region(), pair.far_gpu);
  facts.mapping = std::move(attempt.obstacle);
  if (!attempt.mapping) return;
  pair.claim = share.tenancy->claim();
  if (pair.claim) {
    pair.mapping = std::move(attempt.mapping);
  } else if (!share.is_known_revoked()) {
    facts.mapping = {"its owner did not renew the lease in time; it may be frozen", true};
  }
}

void route_to_peer(Routed& pair, Crossings& crossings) {
  const shares::FarShare& share = *pair.far->share();
  const peers::Terms& terms = share.peer->terms();
  route::Facts& facts = pair.facts;
  facts.distance = terms.distance;
  facts.own_lanes = terms.own_lanes;
  facts.peer_lanes = terms.peer_lanes;
  facts.against_rdma = terms.against_rdma.cause;
  facts.expects_rdma = terms.against_rdma.unexpected;
  facts.is_encrypted = terms.is_encrypted;
  facts.can_read_process = terms.can_read_process && share.lease;
  if (share.tenancy) return route_by_fabric(pair, crossings);
  if (!share.lease)
    facts.mapping = {"no lease is free for this share; have its owner revoke shares that are done", true};
  if (terms.distance != route::Distance::network)
    pair.far_gpu = pair.far->far_region().local_gpu().value_or(-1);
  facts.two_gpus = facts.near == Residence::gpu && facts.far == Residence::gpu &&
                   pair.far_gpu != pair.near->device().index();

  // Whether mapping works is found by trying it. A revoked share is not tried: its transfer fails at the
  // start.
  const route::Choice hoped = route::choose(facts);
  if (hoped.way != route::Way::mapped || share.is_known_revoked() || crossings.route(pair, hoped.lane))
    return;
  shares::FarRegion::Attempt attempt = pair.far->far_region().map();
  pair.mapping = std::move(attempt.mapping);
  facts.mapping = std::move(attempt.obstacle);
}

/// It matters only where a GPU copies to or from the host directly.
void find_pinned(Routed& pair) {
  route::Facts& facts = pair.facts;
  if (pair.choice.way != route::Way::mapped || (pair.far->is_far() && !pair.mapping)) return;
  if (facts.near == Residence::gpu && facts.far == Residence::pageable) {
    if (pair.mapping) {
      for (const auto& block : pair.mapping->blocks) block->pin(pair.near->device().index());
    }
    if (memory::all_pinned(pair.far_addresses(), pair.far->segments().sizes, pair.near->device().index())) {
      facts.far = Residence::pinned;
    }
  } else if (facts.near == Residence::pageable && facts.far == Residence::gpu) {
    const layout::Segments& segments = pair.near->segments();
    if (memory::all_pinned(segments.addresses, segments.sizes, pair.far_gpu)) facts.near = Residence::pinned;
  }
}

route::Size size_of(std::span<const Pair> pairs) {
  route::Size size;
  for (const Pair& pair : pairs) {
    const layout::Selection& far = (pair.dst->is_far() ? pair.dst : pair.src)->selection();
    size.bytes += far.nbytes();
    size.far_runs +=
        far.layout.pieces ? std::ssize(*far.layout.pieces) : layout::count(far.layout.outer_dims());
  }
  return size;
}

/// A step that leaves the copy's result as it is, and makes it faster, when both views take it.
std::optional<layout::Step> better_order(const Pair& pair, route::Size whole) {
  if (pair.as_bytes) return std::nullopt;
  const layout::Selection& dst = pair.dst->selection();
  const layout::Selection& src = pair.src->selection();
  if (auto order = layout::better_axis_order(dst, src)) return order;
  // A CPU reads memory sooner in the order of its addresses. A GPU does not care.
  const bool is_on_host = !pair.dst->device().is_cuda() && !pair.src->device().is_cuda();
  return is_on_host && whole.bytes >= route::thresholds::streaming_copy ? layout::better_block_order(dst, src)
                                                                        : std::nullopt;
}

Routed routed(const Pair& pair, route::Size whole, Crossings& crossings) {
  const bool is_put = pair.dst->is_far();
  Routed result{is_put ? pair.src : pair.dst, is_put ? pair.dst : pair.src};
  route::Facts& facts = result.facts;
  facts.direction = is_put ? route::Direction::put : route::Direction::get;
  facts.size = whole;
  facts.near = residence_of(*result.near);
  facts.far = residence_of(*result.far);
  if (result.far->is_far()) {
    route_to_peer(result, crossings);
  } else {
    result.far_gpu = result.far->device().index();
    facts.two_gpus = facts.near == Residence::gpu && facts.far == Residence::gpu &&
                     result.near->device() != result.far->device();
    crossings.route(result, Lane::local);
  }
  result.choice = route::choose(facts);
  find_pinned(result);
  return result;
}

/// Gives each side of a mapped leg to the GPU that its crossing has chosen.
void assign_movers(Leg& leg) {
  const auto assign = [&](copier::Operand& side, bool is_destination) {
    const int home = side.gpu;
    side.gpu = leg.facts.crossing->mover_at(is_destination);
    side.is_peer_memory = side.gpu != home;
  };
  assign(leg.near, leg.is_get());
  assign(leg.far, !leg.is_get());
}

Route explain(const Leg& leg) {
  Route route = route::explain(leg.facts);
  if (leg.facts.crossing && leg.direct_gpu())
    route.method +=
        copier::CopyCall::takes_kernel(leg.dst(), leg.src()) ? ", by a kernel" : ", by the copy engine";
  return route;
}

template <class T>
void drop_repeats(std::vector<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

class Builder {
 public:
  Builder(Router* router, std::span<const Pair> pairs) : size_(size_of(pairs)), crossings_(router, pairs) {}

  void add(const Pair& pair) {
    const auto order = better_order(pair, size_);
    if (!order) return add_routed(routed(pair, size_, crossings_));
    const View dst = pair.dst->after(*order);
    const View src = pair.src->after(*order);
    add_routed(routed({&dst, &src}, size_, crossings_));
  }

  /// For a tied weight too, which is not copied again but must be alive and ready.
  void note(const View& view) {
    for (const View* list : view.live_lists()) note(*list);
    if (!view.is_far()) {
      view.region()->check_usable();
      return regions_.push_back(view.region());
    }
    if (!itinerary_.shares.empty() && itinerary_.shares.back() == view.share()) return;
    itinerary_.shares.push_back(view.share());
    itinerary_.peers.push_back(view.share()->peer);
  }

  Prepared finish() {
    drop_repeats(regions_);
    drop_repeats(itinerary_.shares);
    drop_repeats(itinerary_.peers);
    crossings_.record_in(itinerary_);
    for (Leg& leg : itinerary_.legs) {
      if (leg.choice.way == route::Way::served) wire::check_servable(leg.targets);
      if (leg.choice.way != route::Way::mapped) continue;
      if (leg.facts.crossing) assign_movers(leg);
      if (leg.facts.has_fabric_handle) leg.far.is_peer_memory = true;
    }
    std::ranges::sort(itinerary_.legs, std::greater(), &Leg::bytes);
    if (!claims_.empty()) {
      drop_repeats(claims_);
      itinerary_.record = std::make_shared<const Itinerary>(itinerary_);
      itinerary_.claims = std::move(claims_);
    }
    return {std::make_shared<const Itinerary>(std::move(itinerary_)), std::move(regions_)};
  }

 private:
  void add_routed(const Routed& pair) {
    Leg& leg = leg_for(pair);
    leg.near.sequence.append(pair.near->selection(), pair.near->segments().addresses);
    leg.far.sequence.append(pair.far->selection(), pair.far_addresses());
    itinerary_.bytes += pair.near->selection().nbytes();
    if (!pair.far->is_far()) return;
    if (pair.claim) claims_.push_back(pair.claim);
    if (leg.choice.way == route::Way::mapped) leg.mappings.push_back(pair.mapping);
    if (leg.facts.two_gpus) leg.far_uuid = pair.far->far_region().uuid();
    if (leg.choice.way == route::Way::served) return add_served(leg, pair);
    const shares::HeldLease* lease = &*pair.far->share()->lease;
    if (leg.leases.empty() || leg.leases.back() != lease) leg.leases.push_back(lease);
  }

  static void add_served(Leg& leg, const Routed& pair) {
    const shares::Region* region = pair.near->region().get();
    if (leg.targets.empty() && leg.peer->rails().offer_a_choice()) {
      leg.near_place = region->place();
      leg.far_place = pair.far->far_region().place();
    }
    leg.targets.push_back(pair.far->target());
    if (leg.choice.lane == Lane::rdma && (leg.near_regions.empty() || leg.near_regions.back() != region))
      leg.near_regions.push_back(region);
  }

  Leg& leg_for(const Routed& pair) {
    const peers::Peer* peer = pair.far->is_far() ? pair.far->share()->peer.get() : nullptr;
    const route::Facts& facts = pair.facts;
    const int near_gpu = pair.near->device().index();
    const int far_gpu = pair.choice.way == route::Way::mapped ? pair.far_gpu : pair.far->device().index();
    for (Leg& leg : itinerary_.legs) {
      if (leg.peer.get() == peer && leg.choice == pair.choice && leg.facts.direction == facts.direction &&
          leg.near.residence == facts.near && leg.near.gpu == near_gpu && leg.far.residence == facts.far &&
          leg.far.gpu == far_gpu && leg.facts.crossing == facts.crossing) {
        return leg;
      }
    }
    return itinerary_.legs.emplace_back(Leg{.peer = peer != nullptr ? pair.far->share()->peer : nullptr,
                                            .facts = facts,
                                            .choice = pair.choice,
                                            .near = {{}, facts.near, near_gpu},
                                            .far = {{}, facts.far, far_gpu},
                                            .serial = ++legs_made});
  }

  route::Size size_;
  Crossings crossings_;
  Itinerary itinerary_;
  std::vector<shares::Tenancy::Claim> claims_;
  std::vector<shares::SharedRegion> regions_;
};

/// A view of odd size would shift all those after it off the alignment that wide accesses need.
void put_odd_sizes_last(std::vector<Pair>& pairs) {
  const auto alignment = [](const Pair& pair) {
    return std::min(std::countr_zero(static_cast<std::uint64_t>(pair.dst->selection().nbytes())), 8);
  };
  if (!std::ranges::is_sorted(pairs, std::greater(), alignment))
    std::ranges::stable_sort(pairs, std::greater(), alignment);
}

}  // namespace

std::optional<int> Leg::third_gpu() const {
  return facts.crossing && choice.way == route::Way::mapped ? facts.crossing->relay : std::nullopt;
}

bool Leg::takes_nic_detour() const {
  return facts.crossing && choice.way == route::Way::mapped && facts.crossing->nics;
}

Route Itinerary::route() const {
  if (legs.empty()) return {Lane::local, "nothing to copy", false, {}};
  Route main = explain(legs.front());
  for (const Leg& leg : std::span(legs).subspan(1)) {
    if (leg.bytes() == 0) continue;
    const Route other = explain(leg);
    main.fallback = main.fallback || other.fallback;
    main.method +=
        fmt::format("; {} of the bytes go by {}: {}", leg.bytes(), to_string(other.lane), other.method);
    for (const std::string& reason : other.reasons) {
      if (std::ranges::find(main.reasons, reason) == main.reasons.end()) main.reasons.push_back(reason);
    }
  }
  return main;
}

bool Itinerary::can_read_its_lists() const {
  for (const Leg& leg : legs) {
    for (const copier::Operand* side : {&leg.near, &leg.far}) {
      for (const layout::LiveList& list : side->sequence.live_lists()) {
        if (!side->sms.allows_kernel() || leg.direct_gpu() != list.gpu) return false;
      }
    }
  }
  return true;
}

Prepared Prepared::without_bytes(const peers::SharedPeer& peer) {
  const auto itinerary = std::make_shared<Itinerary>();
  if (peer) itinerary->peers.push_back(peer);
  return {itinerary, {}};
}

Prepared Prepared::within(route::SmLimit limit) const {
  if (!limit.is_set()) return *this;
  const auto changed = std::make_shared<Itinerary>(*itinerary);
  for (Leg& leg : changed->legs) {
    leg.near.sms = leg.far.sms = limit;
    leg.serial = ++legs_made;
  }
  return {changed, regions};
}

std::optional<Prepared> Prepared::moved_by(int gpu) const {
  const auto can_take_over = [gpu](const Leg& leg) {
    return leg.facts.crossing && leg.facts.crossing->reversed && leg.facts.crossing->reversed->reader == gpu;
  };
  if (std::ranges::none_of(itinerary->legs, can_take_over)) return std::nullopt;
  const auto changed = std::make_shared<Itinerary>(*itinerary);
  for (Leg& leg : changed->legs) {
    if (!can_take_over(leg)) continue;
    leg.facts.crossing = leg.facts.crossing->reversed;
    leg.near.gpu = leg.far.gpu = gpu;
    std::swap(leg.near.is_peer_memory, leg.far.is_peer_memory);
  }
  return Prepared{changed, regions};
}

Prepared prepare(std::span<const Pair> pairs, Router* router) {
  Builder builder(router, pairs);
  for (const Pair& pair : pairs) {
    builder.note(*pair.dst);
    builder.note(*pair.src);
  }
  std::vector<Pair> distinct = check_pairs(pairs);
  put_odd_sizes_last(distinct);
  for (const Pair& pair : distinct) builder.add(pair);
  return builder.finish();
}

}  // namespace peerlane::transfer
