#pragma once

// Every step of the protocol is a write to a socket. This counts those of a process, heartbeats aside, and
// lets a fault strike just before a chosen one.

#include <cstdint>

namespace peerlane::test::tripwire {

enum class Strike { nothing, kill, freeze, reset_connections };

/// Counts from zero again.
void set(Strike strike, std::int64_t before_write);

void disarm();

std::int64_t writes();

}  // namespace peerlane::test::tripwire
