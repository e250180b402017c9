#pragma once

// From the caller's `after` and `stream` to what the parts wait for.

#include "api/handles.hpp"

namespace peerlane::detail {

struct Order {
  sync::Prerequisites after;
  std::optional<cuda::CallerStream> stream;
};

/// With neither given, it is the current streams of the regions. Throws for what cannot be captured.
Order order_of(const std::optional<After>& after, const std::optional<CudaStream>& stream,
               std::span<const shares::SharedRegion> regions = {});

transfer::SharedStatus start(Core& core, const transfer::Prepared& prepared, Order order,
                             transfer::Errand errand);

/// Makes `flush` wait for a transfer, unless that is in a graph.
void track(peers::Peer& peer, const transfer::SharedStatus& status);

}  // namespace peerlane::detail
