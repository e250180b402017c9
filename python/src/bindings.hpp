#pragma once

#include <utility>

#include "interpreter.hpp"
#include "peerlane/view.hpp"

namespace peerlane::python {

/// A region as Python holds it. Its `close` waits in slices, and so must know the default timeout.
struct BoundRegion : Region {
  BoundRegion(Region region, Seconds peer_timeout) : Region(std::move(region)), peer_timeout(peer_timeout) {}

  Seconds peer_timeout;
};

void bind_transfers(nb::module_& module);
void bind_views(nb::module_& module);
void bind_signals(nb::module_& module);
void bind_channels(nb::module_& module);
void bind_peers(nb::module_& module);
void bind_hardware(nb::module_& module);
void bind_peer_access(nb::module_& module);
void bind_topology(nb::module_& module);
void bind_context(nb::module_& module);
void bind_doorbell(nb::module_& module);

}  // namespace peerlane::python
