#pragma once

// What this process has found out about its machine, for routing copies between GPUs.

#include <cstdint>

#include "peerlane/topology.hpp"

namespace peerlane::probe {

/// Discovered at the first call, which is slow.
Topology machine();
void forget_machine();

/// For the life of the process.
void keep(const Measurement& measurement);

/// Grows with anything that may change a route: a measurement, a bad verdict, or peer access being switched.
std::uint64_t news();
void note_news();

}  // namespace peerlane::probe
