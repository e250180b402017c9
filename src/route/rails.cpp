#include "route/rails.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "layout/sequence.hpp"
#include "route/thresholds.hpp"

namespace peerlane::route {
namespace {

/// Smaller is nearer. Below 0, the two are behind one root port, and so need not cross the CPU.
int distance(const os::Place& a, const os::Place& b) {
  const auto differ = std::ranges::mismatch(a.pci_path, b.pci_path).in1;
  const auto shared_steps = static_cast<int>(std::count(a.pci_path.begin(), differ, '/'));
  if (shared_steps >= 2) return -shared_steps;
  return a.numa_node >= 0 && b.numa_node >= 0 && a.numa_node != b.numa_node ? 1 : 0;
}

bool share_a_subnet(const Rail& rail) {
  const std::optional<AddressPair> pair = match_addresses(rail.near, rail.far);
  return pair && pair->near.common_prefix(pair->far) >= (pair->near.is_ipv4() ? 120 : 64);
}

bool share_a_port(const Rail& a, const Rail& b) {
  return a.lane == Lane::rdma && b.lane == Lane::rdma &&
         (a.near.name == b.near.name || a.far.name == b.far.name);
}

}  // namespace

std::uint32_t Rail::mbit_per_s() const {
  const auto [slower, faster] = std::minmax(near.mbit_per_s, far.mbit_per_s);
  return slower != 0 ? slower : faster;
}

std::optional<AddressPair> match_addresses(const Nic& near, const Nic& far) {
  std::optional<AddressPair> best;
  int fewest_unlike = 0;
  for (const os::IpAddress& own : near.addresses) {
    for (const os::IpAddress& other : far.addresses) {
      if (own.is_ipv4() != other.is_ipv4()) continue;
      const int subnet = own.is_ipv4() ? 120 : 64;
      const int unlike = subnet - std::min(own.common_prefix(other), subnet);
      if (best && unlike >= fewest_unlike) continue;
      best = {own, other};
      fewest_unlike = unlike;
    }
  }
  return best;
}

std::vector<Rail> pair_ports(std::span<const Nic> near, std::span<const Nic> far) {
  std::vector<Rail> rails;
  for (std::size_t shift = 0; shift < far.size(); ++shift) {
    for (std::size_t i = 0; i < near.size(); ++i) {
      const Nic& other = far[(i + shift) % far.size()];
      if (near[i].is_infiniband == other.is_infiniband && match_addresses(near[i], other))
        rails.push_back({Lane::rdma, near[i], other});
    }
  }
  std::stable_partition(rails.begin(), rails.end(), share_a_subnet);
  return rails;
}

std::vector<RankedRail> rank_rails(std::span<const Rail* const> rails, const os::Place& near_memory,
                                   const os::Place& far_memory) {
  std::map<Lane, std::uint32_t> fastest;
  for (const Rail* rail : rails) fastest[rail->lane] = std::max(fastest[rail->lane], rail->mbit_per_s());
  std::map<std::tuple<Lane, bool, int>, std::vector<std::size_t>> tiers;
  for (std::size_t i = 0; i < rails.size(); ++i) {
    const Rail& rail = *rails[i];
    const bool is_spare =
        rail.mbit_per_s() != 0 && rail.mbit_per_s() <= fastest[rail.lane] / thresholds::spare_rail_ratio;
    tiers[{rail.lane, is_spare,
           distance(rail.near.place, near_memory) + distance(rail.far.place, far_memory)}]
        .push_back(i);
  }
  std::vector<RankedRail> ranking;
  for (int tier = 0; const auto& [merits, members] : tiers) {
    for (const std::size_t rail : members) ranking.push_back({rail, tier});
    ++tier;
  }
  return ranking;
}

std::vector<RailDuty> choose_rails(std::span<const Rail* const> rails, std::span<const RankedRail> ranking,
                                   std::span<const RailHealth> health) {
  std::vector<RailDuty> duties;
  std::optional<int> working_tier;
  // Once one rail of a lane has failed, the lane's others are not counted on until they have been seen to
  // work.
  LaneSet suspect;
  for (const RankedRail& ranked : ranking) {
    if (working_tier && ranked.tier != *working_tier) break;
    const std::size_t rail = ranked.rail;
    const Rail& ends = *rails[rail];
    if (health[rail] == RailHealth::resting || health[rail] == RailHealth::due)
      suspect.bits |= LaneSet::bit(ends.lane);
    const auto is_in_the_way = [&](const RailDuty& duty) {
      return share_a_port(*rails[duty.rail], ends) &&
             (!duty.is_on_trial || health[rail] != RailHealth::working);
    };
    if (health[rail] == RailHealth::resting || std::ranges::any_of(duties, is_in_the_way)) continue;
    const bool is_on_trial = health[rail] != RailHealth::working && suspect.has(ends.lane);
    duties.push_back({rail, is_on_trial});
    if (!is_on_trial) working_tier = ranked.tier;
  }
  return duties;
}

std::uint64_t chunk_for(const Pace& pace, std::uint64_t transfer_bytes, int links) {
  using namespace thresholds;
  const std::uint64_t longest = pace.round_trip >= long_round_trip ? longest_chunk : pipeline_chunk;
  const std::uint64_t even_share = layout::chunk_bytes(transfer_bytes, longest, links);
  if (pace.rate == 0) return pace.has_rivals ? std::min(even_share, first_chunk) : even_share;
  const std::uint64_t granule =
      pace.lane == Lane::rdma ? std::min(even_share, shortest_rdma_chunk) : shortest_chunk;
  const std::chrono::duration<double> time =
      std::max<std::chrono::nanoseconds>(chunk_time, chunk_round_trips * pace.round_trip);
  // Links of all speeds then finish their chunks together.
  const double bytes =
      std::min(static_cast<double>(even_share) * pace.rate / std::max(pace.best_rate, pace.rate),
               pace.rate * time.count());
  return std::min((static_cast<std::uint64_t>(bytes) + granule - 1) / granule * granule, even_share);
}

}  // namespace peerlane::route
