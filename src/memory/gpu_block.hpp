#pragma once

#include "cuda/driver.hpp"
#include "memory/block.hpp"
#include "memory/chunks.hpp"
#include "peerlane/error.hpp"

namespace peerlane::memory {

/// The driver will not let a GPU reach that cuMem memory, and not for lack of room.
class Unreachable : public Error {
 public:
  using Error::Error;
};

inline bool is_unreachable(const Error& error) { return dynamic_cast<const Unreachable*>(&error) != nullptr; }

/// The driver's numbers for the ways to share cuMem memory.
namespace handle_type {
constexpr int descriptor = 1;
constexpr int fabric = 8;
}  // namespace handle_type

constexpr std::size_t fabric_handle_bytes = 64;

Allocation allocate_on_gpu(std::uint64_t size, int gpu, Fill fill);

/// Maps a peer's cuMem allocation.
std::shared_ptr<Block> map_on_gpu(const os::SharedFd& fd, std::uint64_t size, int gpu);
/// Maps a peer's chunks end to end.
std::shared_ptr<Block> map_on_gpu(std::span<const ChunkHandle> chunks, int gpu);

/// The handle of a whole `cudaMalloc` allocation, and a peer's mapping of it.
cuda::IpcHandle export_legacy(Address start, int gpu);
std::shared_ptr<Block> map_legacy(const cuda::IpcHandle& handle, int gpu);

/// Plain GPU memory, for the library's own use.
std::shared_ptr<Block> allocate_scratch(std::uint64_t size, int gpu);

}  // namespace peerlane::memory
