#pragma once

#include "memory/block.hpp"

namespace peerlane::memory {

Allocation allocate_on_host(std::uint64_t size);

/// Maps a peer's host allocation.
std::shared_ptr<Block> map_on_host(const os::SharedFd& fd, std::uint64_t size);

}  // namespace peerlane::memory
