#pragma once

#include "transfer/planning/itinerary.hpp"

namespace peerlane::transfer {

class Router;

/// Checks the pairs, maps far memory where it can, and chooses the routes. Moves none of their bytes.
/// Without a router, whatever goes between two GPUs is staged.
Prepared prepare(std::span<const Pair> pairs, Router* router = nullptr);

}  // namespace peerlane::transfer
