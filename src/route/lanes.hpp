#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>

#include "peerlane/lane.hpp"

namespace peerlane::route {

inline constexpr std::array all_lanes{Lane::local, Lane::cuda_ipc, Lane::shm, Lane::rdma, Lane::tcp};

struct LaneSet {
  std::uint32_t bits = 0;

  static LaneSet of(std::span<const Lane> lanes) {
    LaneSet set;
    for (const Lane lane : lanes) set.bits |= bit(lane);
    return set;
  }
  static constexpr std::uint32_t bit(Lane lane) { return 1U << static_cast<unsigned>(lane) % 32; }

  bool has(Lane lane) const { return (bits & bit(lane)) != 0; }
  bool empty() const { return bits == 0; }
  LaneSet without(Lane lane) const { return {bits & ~bit(lane)}; }

  friend LaneSet operator&(LaneSet a, LaneSet b) { return {a.bits & b.bits}; }
  friend bool operator==(LaneSet, LaneSet) = default;
};

/// Such as "[shm, tcp]".
std::string to_string(LaneSet lanes);

}  // namespace peerlane::route
