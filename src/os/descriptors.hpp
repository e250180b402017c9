#pragma once

// The usual soft limit on descriptors is 1,024, and a few hundred peers or one cuMem range take more.

#include "os/fd.hpp"

namespace peerlane::os {

/// The soft `RLIMIT_NOFILE`.
std::size_t descriptor_limit();

/// One that only holds a place. Empty if there is none left.
Fd spare_descriptor();

/// True if one more descriptor can be held with some to spare. Raises the soft limit as it nears.
bool has_descriptor_room();

}  // namespace peerlane::os
