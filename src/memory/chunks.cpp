#include "memory/chunks.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include "cuda/gpu.hpp"
#include "memory/gpu_block.hpp"
#include "memory/weak_table.hpp"
#include "os/descriptors.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"

namespace peerlane::memory {
namespace {

using cuda::driver;
using cuda::PointerAttribute;

/// 0 where the driver does not say. These attributes are documented only for the call that reads one.
std::uint64_t attribute(PointerAttribute which, Address address) {
  std::uint64_t value = 0;
  return driver().cuPointerGetAttribute(&value, which, address) == cuda::success ? value : 0;
}

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  // The finaliser of SplitMix64, in which every bit changes every other.
  std::uint64_t bits = (hash + 0x9e3779b97f4a7c15) ^ value;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

bool holds(const Chunk& chunk, Address address) {
  return address >= chunk.start && address - chunk.start < chunk.size;
}

Chunk chunk_at(Address address, const cuda::PointerFacts& facts) {
  const Chunk whole{facts.start, facts.size, facts.buffer_id, 0, address};
  if (facts.has_legacy_handle || facts.is_managed) return whole;
  const Chunk mapped{attribute(PointerAttribute::mapping_start, address),
                     attribute(PointerAttribute::mapping_size, address), facts.buffer_id,
                     attribute(PointerAttribute::memory_block_id, address), address};
  return holds(mapped, address) ? mapped : whole;
}

/// The cuMem handle behind an address.
class Retained {
 public:
  explicit Retained(Address address) {
    if (driver().cuMemRetainAllocationHandle(&handle_, reinterpret_cast<void*>(address)) != cuda::success) {
      throw Unsupported(
          "its owner cannot export the far memory, which is from cudaMallocAsync or is managed; memory from "
          "cudaMalloc, cuMemCreate, PyTorch's other allocators or allocate() can be mapped");
    }
  }
  Retained(const Retained&) = delete;
  Retained& operator=(const Retained&) = delete;
  ~Retained() { driver().cuMemRelease(handle_); }

  cuda::Result export_to(void* shareable, int type) const {
    return driver().cuMemExportToShareableHandle(shareable, handle_, type, 0);
  }

 private:
  cuda::AllocationHandle handle_ = 0;
};

/// As opposed to a failure that another attempt might not meet.
bool means_wrong_handle_type(cuda::Result result) {
  constexpr cuda::Result invalid_value = 1;
  constexpr cuda::Result not_permitted = 800;
  constexpr cuda::Result not_supported = 801;
  return result == invalid_value || result == not_permitted || result == not_supported;
}

ChunkHandle export_anew(const Chunk& chunk) {
  const Retained retained(chunk.sampled_at);
  const bool has_room = os::has_descriptor_room();
  int fd = -1;
  const cuda::Result by_descriptor =
      has_room ? retained.export_to(&fd, handle_type::descriptor) : cuda::success;
  ChunkHandle handle{chunk.size, nullptr, std::string(fabric_handle_bytes, '\0')};
  if (has_room && by_descriptor == cuda::success) {
    handle.fd = os::share(os::Fd(fd));
    ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
  const cuda::Result by_fabric = retained.export_to(handle.fabric.data(), handle_type::fabric);
  if (by_fabric != cuda::success) handle.fabric.clear();
  if (handle.fd || by_fabric == cuda::success) return handle;

  if (!has_room) throw Error(fmt::format("the far memory's owner {}", lacks_descriptors));
  if (!means_wrong_handle_type(by_descriptor)) cuda::check(by_descriptor, "exporting the far memory");
  throw Unsupported(fmt::format(
      "its owner can export the far memory neither by descriptor ({}) nor by fabric handle ({}); give "
      "cuMemCreate a handle type, or leave PyTorch's TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC on",
      cuda::name_of(by_descriptor), cuda::name_of(by_fabric)));
}

}  // namespace

std::uint64_t Chunk::identity() const { return mix(mix(mix(mix(0, start), size), buffer_id), block_id); }

bool Chunk::is_still_there() const {
  return cuda::buffer_id(sampled_at) == buffer_id &&
         (block_id == 0 || attribute(PointerAttribute::memory_block_id, sampled_at) == block_id);
}

std::optional<std::vector<Chunk>> chunks_under(Address address, std::uint64_t size, int gpu) {
  std::vector<Chunk> chunks;
  for (Address at = address; at - address < size; at = chunks.back().start + chunks.back().size) {
    const cuda::PointerFacts facts = cuda::inspect(at);
    if (!facts.is_gpu || std::max(facts.gpu, 0) != gpu) return std::nullopt;
    if (!holds(chunks.emplace_back(chunk_at(at, facts)), at)) return std::nullopt;
  }
  return chunks;
}

std::uint64_t identity_of(std::span<const Chunk> chunks) {
  std::uint64_t hash = 0;
  for (const Chunk& chunk : chunks) hash = mix(hash, chunk.identity());
  // Buffer ids count up from 0, and those of allocations from 2^63.
  return hash >> 2 | std::uint64_t{1} << 62;
}

ChunkHandle export_chunk(const Chunk& chunk) {
  const auto shared = os::per_process<WeakTable<std::uint64_t, const ChunkHandle>>().find_or(
      chunk.identity(), [&] { return std::make_shared<const ChunkHandle>(export_anew(chunk)); });
  // Holding the descriptor holds the table's entry.
  return {shared->size, shared->fd ? os::SharedFd(shared, shared->fd.get()) : nullptr, shared->fabric};
}

}  // namespace peerlane::memory
