#pragma once

#include "route/route.hpp"
#include "verbs/device.hpp"

namespace peerlane::probe {

/// What keeps a NIC from a GPU's memory; nothing if a pattern has gone there and back over a loopback
/// connection. It is tried once for each GPU and NIC, and blocks meanwhile. The caller must hold no staging.
route::Obstacle against_gpudirect(int gpu, const verbs::Port& port);

}  // namespace peerlane::probe
