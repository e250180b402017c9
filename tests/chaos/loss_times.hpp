#pragma once

#include "chaos/settings.hpp"

namespace peerlane::test::chaos {

/// Prints, for each lane, how long it takes from a kill or a freeze to the survivor's "lost" event.
void measure_loss(const Settings& settings);

}  // namespace peerlane::test::chaos
