#include "transfer/planning/itinerary.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "copier/copy_call.hpp"
#include "route/crossing.hpp"

namespace peerlane::transfer {
namespace {

Route explain(const Leg& leg) {
  Route route = route::explain(leg.facts);
  if (leg.facts.crossing && leg.direct_gpu())
    route.method +=
        copier::CopyCall::takes_kernel(leg.dst(), leg.src()) ? ", by a kernel" : ", by the copy engine";
  return route;
}

}  // namespace

std::uint64_t Leg::next_serial() {
  static std::atomic<std::uint64_t> made;
  return ++made;
}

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
    leg.serial = Leg::next_serial();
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

}  // namespace peerlane::transfer
