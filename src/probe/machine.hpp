#pragma once

// What this process has found out about its machine, for routing copies between GPUs.

#include <cstdint>
#include <string>

#include "cuda/driver.hpp"
#include "peerlane/topology.hpp"

namespace peerlane::probe {

/// Discovered at the first call, which is slow. It has no error counts.
Topology machine();
void forget_machine();

/// As "cluster.clique", or empty if none is known. The first call asks NVML, and for nothing else.
std::string nvlink_domain_of(const cuda::Uuid& gpu);

/// For the life of the process.
void keep(const Measurement& measurement);

/// Grows with anything that may change a route: a measurement, a bad verdict, or peer access being switched.
std::uint64_t news();
void note_news();

}  // namespace peerlane::probe
