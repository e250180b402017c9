#pragma once

#include "cuda/driver.hpp"
#include "memory/block.hpp"

namespace peerlane::memory {

Allocation allocate_on_gpu(std::uint64_t size, int gpu, Fill fill);

/// Maps a peer's cuMem allocation.
std::shared_ptr<Block> map_on_gpu(const os::SharedFd& fd, std::uint64_t size, int gpu);

/// The handle of a whole `cudaMalloc` allocation, and a peer's mapping of it.
cuda::IpcHandle export_legacy(Address start, int gpu);
std::shared_ptr<Block> map_legacy(const cuda::IpcHandle& handle, int gpu);

/// Plain GPU memory, for the library's own use.
std::shared_ptr<Block> allocate_scratch(std::uint64_t size, int gpu);

}  // namespace peerlane::memory
