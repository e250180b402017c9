#pragma once

#include "sync/work.hpp"
#include "transfer/planning/itinerary.hpp"

namespace peerlane::transfer {

/// A range of a served leg. The work keeps the leg alive.
struct Chunk {
  const Leg* leg;
  sync::SharedWork work;
  layout::Range range;
};

}  // namespace peerlane::transfer
