#pragma once

// The usual soft limit on descriptors is 1,024, and a few hundred peers or one cuMem range take more.

#include "os/fd.hpp"

namespace peerlane::os {

/// The soft `RLIMIT_NOFILE`.
std::size_t descriptor_limit();

/// One that only holds a place. Empty if there is none left.
Fd spare_descriptor();

/// Raises the soft limit if that is near. Gives how many more descriptors there is room for.
std::size_t raise_descriptor_limit_in_time();

/// True if, after that, one more can be held with some to spare.
bool has_descriptor_room();

}  // namespace peerlane::os
