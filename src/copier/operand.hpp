#pragma once

#include <cstddef>
#include <span>

#include "layout/sequence.hpp"
#include "route/route.hpp"

namespace peerlane::copier {

/// One side of a copy, at addresses of this process.
struct Operand {
  layout::Sequence sequence;
  route::Residence residence = route::Residence::pageable;
  int gpu = 0;
  bool use_sms = true;

  bool on_gpu() const { return residence == route::Residence::gpu; }

  static Operand of(std::span<const std::byte> buffer, route::Residence residence) {
    Operand operand{{}, residence};
    operand.sequence.append(reinterpret_cast<layout::Address>(buffer.data()), buffer.size());
    return operand;
  }
};

/// `bytes` from one position of the source to one of the destination.
struct Move {
  std::uint64_t dst_from = 0;
  std::uint64_t src_from = 0;
  std::uint64_t bytes = 0;
};

}  // namespace peerlane::copier
