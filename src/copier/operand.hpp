#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>

#include "layout/sequence.hpp"
#include "route/route.hpp"
#include "route/sm_limit.hpp"

namespace peerlane::copier {

/// One side of a copy, at addresses of this process.
struct Operand {
  layout::Sequence sequence;
  route::Residence residence = route::Residence::pageable;
  /// The GPU that works on it: the one that it is on, unless it `is_peer_memory`.
  int gpu = 0;
  route::SmLimit sms{};
  bool is_peer_memory = false;

  bool on_gpu() const { return residence == route::Residence::gpu; }
  bool is_reached_by(int other) const {
    return on_gpu() ? gpu == other : residence == route::Residence::pinned;
  }

  static Operand of(std::span<const std::byte> buffer, route::Residence residence) {
    Operand operand{{}, residence};
    operand.sequence.append(reinterpret_cast<layout::Address>(buffer.data()), buffer.size());
    return operand;
  }
};

/// The GPU that can make a copy by itself, if there is one.
inline std::optional<int> direct_gpu(const Operand& dst, const Operand& src) {
  const Operand& side = dst.on_gpu() ? dst : src;
  if (side.on_gpu() && dst.is_reached_by(side.gpu) && src.is_reached_by(side.gpu)) return side.gpu;
  return std::nullopt;
}

inline route::SmLimit sm_limit(const Operand& dst, const Operand& src) { return std::min(dst.sms, src.sms); }

/// `bytes` from one position of the source to one of the destination.
struct Move {
  std::uint64_t dst_from = 0;
  std::uint64_t src_from = 0;
  std::uint64_t bytes = 0;
};

}  // namespace peerlane::copier
