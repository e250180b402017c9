#include "transfer/planning/pathfinder.hpp"

#include "memory/inspect.hpp"

namespace peerlane::transfer {
namespace {

using route::Residence;
using shares::View;

Residence residence_of(const View& view) {
  return view.device().is_cuda() ? Residence::gpu : Residence::pageable;
}

/// It matters only where a GPU copies to or from the host directly.
void find_pinned(RoutedPair& pair) {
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

}  // namespace

Pathfinder::Pathfinder(Router* router, std::span<const Pair> pairs)
    : router_(router), pairs_(pairs), size_(size_of(pairs)) {}

RoutedPair Pathfinder::route(const Pair& pair) {
  const bool is_put = pair.dst->is_far();
  RoutedPair result{is_put ? pair.src : pair.dst, is_put ? pair.dst : pair.src};
  route::Facts& facts = result.facts;
  facts.direction = is_put ? route::Direction::put : route::Direction::get;
  facts.size = size_;
  facts.near = residence_of(*result.near);
  facts.far = residence_of(*result.far);
  if (result.far->is_far()) {
    route_to_peer(result);
  } else {
    result.far_gpu = result.far->device().index();
    facts.two_gpus = facts.near == Residence::gpu && facts.far == Residence::gpu &&
                     result.near->device() != result.far->device();
    cross(result, Lane::local);
  }
  result.choice = route::choose(facts);
  find_pinned(result);
  return result;
}

std::vector<std::weak_ptr<const void>> Pathfinder::peer_access() const {
  if (!between_) return {};
  return between_->peer_access();
}

void Pathfinder::route_to_peer(RoutedPair& pair) {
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
  if (share.tenancy) return route_by_fabric(pair);
  if (!share.lease)
    facts.mapping = {"no lease is free for this share; have its owner revoke shares that are done", true};
  if (terms.distance != route::Distance::network)
    pair.far_gpu = pair.far->far_region().local_gpu().value_or(-1);
  facts.two_gpus = facts.near == Residence::gpu && facts.far == Residence::gpu &&
                   pair.far_gpu != pair.near->device().index();

  // A revoked share is not mapped: its transfer fails at the start.
  const route::Choice hoped = route::choose(facts);
  if (hoped.way != route::Way::mapped || share.is_known_revoked() || cross(pair, hoped.lane)) return;
  shares::FarRegion::Attempt attempt = pair.far->far_region().map();
  pair.mapping = std::move(attempt.mapping);
  facts.mapping = std::move(attempt.obstacle);
}

/// Whether the two machines are of one NVLink domain is found by mapping. The memory then counts as the near
/// GPU's.
void Pathfinder::route_by_fabric(RoutedPair& pair) {
  const shares::FarShare& share = *pair.far->share();
  route::Facts& facts = pair.facts;
  const std::optional<int> gpu =
      facts.near == Residence::gpu ? pair.near->device().index() : cuda::any_gpu_in_use();
  facts.has_fabric_handle = true;
  pair.far_gpu = gpu.value_or(0);
  facts.mapping = {against_fabric(facts.direction == route::Direction::get)};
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

bool Pathfinder::cross(RoutedPair& pair, Lane lane) {
  if (!pair.facts.two_gpus || router_ == nullptr) return false;
  if (!between_) between_ = std::make_unique<BetweenGpus>(*router_, pairs_);
  auto [crossing, mapped] =
      between_->route(*pair.near, *pair.far, pair.facts.direction == route::Direction::get, lane);
  pair.facts.crossing = std::move(crossing);
  pair.facts.mapping = std::move(mapped.obstacle);
  pair.mapping = std::move(mapped.mapping);
  return true;
}

std::string Pathfinder::against_fabric(bool is_get) {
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

}  // namespace peerlane::transfer
