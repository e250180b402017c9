#pragma once

// GPU addresses that are contiguous may be backed by many physical allocations, each of which its owner can
// replace on its own. PyTorch's `expandable_segments` maps one for every 2 or 20 MiB.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "memory/block.hpp"

namespace peerlane::memory {

/// One physical allocation, where this process has it mapped.
struct Chunk {
  Address start = 0;
  std::uint64_t size = 0;
  /// The driver repeats neither in a process. The second is 0 where it has none.
  std::uint64_t buffer_id = 0;
  std::uint64_t block_id = 0;
  /// Where the ids were read. A pool packs several buffers into one physical allocation.
  Address sampled_at = 0;

  /// Differs for other memory at this address, and for this memory at another.
  std::uint64_t identity() const;

  /// False once it has been freed or replaced. If it has a block id, its GPU must be current.
  bool is_still_there() const;
};

/// The chunks under a range, in order; nothing unless all of it is memory of `gpu`, which must be current.
std::optional<std::vector<Chunk>> chunks_under(Address address, std::uint64_t size, int gpu);

/// One number for them all, which is no buffer id and no `Allocation::id`.
std::uint64_t identity_of(std::span<const Chunk> chunks);

/// What another process needs to map a chunk: a descriptor, the bytes of a fabric handle, or both.
struct ChunkHandle {
  std::uint64_t size = 0;
  os::SharedFd fd{};
  std::string fabric{};
};

/// A chunk has one descriptor, however many hold it. Its GPU must be current. Throws `Unsupported` if the
/// memory was not made for export, and `Error` if something else is in the way.
ChunkHandle export_chunk(const Chunk& chunk);

/// Ends a sentence about whoever cannot spare a descriptor for each chunk.
constexpr std::string_view lacks_descriptors =
    "has too few descriptors left for the chunks of a cuMem range; raise its hard limit (`ulimit -Hn`)";

}  // namespace peerlane::memory
