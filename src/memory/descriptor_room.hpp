#pragma once

// A cuMem range takes a descriptor for each of its chunks, thousands in all, and the usual soft limit is
// 1,024. Those descriptors must never leave the application, or a connection, without one.

#include <string_view>

namespace peerlane::memory {

/// True if one more descriptor can be held with some to spare. Raises the soft `RLIMIT_NOFILE` as it nears.
bool has_descriptor_room();

/// Ends a sentence about whoever has none.
constexpr std::string_view lacks_descriptors =
    "has too few descriptors left for the chunks of a cuMem range; raise its hard limit (`ulimit -Hn`)";

}  // namespace peerlane::memory
