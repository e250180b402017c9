#pragma once

#include <cstdint>

namespace peerlane::test {

/// How often this process has called `new`, other than from a shared library such as the driver.
std::int64_t allocations();

}  // namespace peerlane::test
