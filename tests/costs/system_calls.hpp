#pragma once

#include <cstdint>

namespace peerlane::test {

/// Counts from now on, in the calling thread and in the threads and processes that it starts. False if the
/// kernel does not allow that.
bool count_system_calls();

/// All so far, but for those that only wait or wake: their number depends on the scheduler.
std::int64_t system_calls();

}  // namespace peerlane::test
