#include "shares/fabric_reach.hpp"

#include "cuda/gpu.hpp"
#include "probe/machine.hpp"

namespace peerlane::shares {
namespace {

bool are_of_one_domain(const FarRegion& region, int gpu) {
  const std::string& domain = region.nvlink_domain();
  return !domain.empty() && domain == probe::nvlink_domain_of(cuda::uuid_of(gpu));
}

}  // namespace

FarRegion::Attempt FabricReach::map(FarRegion& region, int gpu) {
  std::unique_lock lock(mutex_);
  if (const auto known = known_.find(gpu); known != known_.end()) {
    if (!known->second.cause.empty()) return {nullptr, known->second, true};
    lock.unlock();
    return region.map(gpu);
  }
  lock.unlock();

  FarRegion::Attempt attempt = region.map(gpu);
  if (attempt.is_unreachable) attempt.obstacle.unexpected = are_of_one_domain(region, gpu);
  lock.lock();
  if (attempt.mapping) known_[gpu] = {};
  if (attempt.is_unreachable) known_.try_emplace(gpu, attempt.obstacle);
  return attempt;
}

}  // namespace peerlane::shares
