#include "bench/rail_use.hpp"

#include <utility>

#include "units.hpp"

namespace peerlane::cli {
namespace {

bool is_idle(const RailTally& rail) { return rail.bytes == 0 && rail.failures == 0 && rail.trouble.empty(); }

}  // namespace

RailUse RailUse::so_far(RailTallies near, const RailTallies& far) {
  RailUse use{std::move(near)};
  for (const RailTally& rail : use.rails) use.work_requests += rail.work_requests;
  for (const RailTally& rail : far) use.work_requests += rail.work_requests;
  std::erase_if(use.rails, is_idle);
  return use;
}

RailUse RailUse::since(const RailUse& earlier) const {
  RailUse use{rails, work_requests - earlier.work_requests};
  for (RailTally& rail : use.rails) {
    for (const RailTally& before : earlier.rails) {
      if (before.lane != rail.lane || before.near != rail.near || before.far != rail.far) continue;
      rail.bytes -= before.bytes;
      rail.failures -= before.failures;
      rail.work_requests -= before.work_requests;
    }
  }
  std::erase_if(use.rails, is_idle);
  return use;
}

double RailUse::share_of(const RailTally& rail) const {
  std::uint64_t total = 0;
  for (const RailTally& each : rails) total += each.bytes;
  return total == 0 ? 0 : static_cast<double>(rail.bytes) / static_cast<double>(total);
}

std::optional<double> RailUse::work_requests_a_mib() const {
  std::uint64_t bytes = 0;
  for (const RailTally& rail : rails) bytes += rail.lane == Lane::rdma ? rail.bytes : 0;
  if (bytes == 0) return std::nullopt;
  return static_cast<double>(work_requests * mib) / static_cast<double>(bytes);
}

}  // namespace peerlane::cli
