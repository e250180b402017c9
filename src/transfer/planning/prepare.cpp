#include "transfer/planning/prepare.hpp"

#include <algorithm>
#include <bit>

#include "layout/align.hpp"
#include "route/thresholds.hpp"
#include "transfer/planning/pathfinder.hpp"

namespace peerlane::transfer {
namespace {

using shares::View;

/// A step that leaves the copy's result as it is, and makes it faster, when both views take it.
std::optional<layout::Step> better_order(const Pair& pair, std::uint64_t whole_bytes) {
  if (pair.as_bytes) return std::nullopt;
  const layout::Selection& dst = pair.dst->selection();
  const layout::Selection& src = pair.src->selection();
  if (auto order = layout::better_axis_order(dst, src)) return order;
  // A CPU reads memory sooner in the order of its addresses. A GPU does not care.
  const bool is_on_host = !pair.dst->device().is_cuda() && !pair.src->device().is_cuda();
  return is_on_host && whole_bytes >= route::thresholds::streaming_copy ? layout::better_block_order(dst, src)
                                                                        : std::nullopt;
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

template <class T>
void drop_repeats(std::vector<T>& values) {
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

/// Gathers the pairs that go the same way into legs.
class Builder {
 public:
  Builder(Router* router, std::span<const Pair> pairs) : pathfinder_(router, pairs) {}

  void add(const Pair& pair) {
    const auto order = better_order(pair, pathfinder_.whole_bytes());
    if (!order) return add_routed(pathfinder_.route(pair));
    const View dst = pair.dst->after(*order);
    const View src = pair.src->after(*order);
    add_routed(pathfinder_.route({&dst, &src}));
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
    itinerary_.peer_access = pathfinder_.peer_access();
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
  void add_routed(const RoutedPair& pair) {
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

  static void add_served(Leg& leg, const RoutedPair& pair) {
    const shares::Region* region = pair.near->region().get();
    if (leg.targets.empty() && leg.peer->rails().offer_a_choice()) {
      leg.near_place = region->place();
      leg.far_place = pair.far->far_region().place();
    }
    leg.targets.push_back(pair.far->target());
    if (leg.choice.lane == Lane::rdma && (leg.near_regions.empty() || leg.near_regions.back() != region))
      leg.near_regions.push_back(region);
  }

  Leg& leg_for(const RoutedPair& pair) {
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
                                            .serial = Leg::next_serial()});
  }

  Pathfinder pathfinder_;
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
