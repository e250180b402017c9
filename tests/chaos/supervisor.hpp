#pragma once

#include "chaos/settings.hpp"

namespace peerlane::test::chaos {

/// Runs a worker in this process and in several others, inflicts faults on them, and prints the counts. This
/// process is only ever cut off, so one survivor sees the whole run. If a promise is broken, it exits.
void supervise(const Settings& settings);

}  // namespace peerlane::test::chaos
