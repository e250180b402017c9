// GPU memory of another process: by descriptor if it came from `allocate`, by the legacy
// handle of the whole allocation if it came from `cudaMalloc`, and otherwise chunk by chunk. On another
// machine, all that has a fabric handle comes as chunks.

#include <fmt/core.h>

#include "cuda/gpu.hpp"
#include "lanes/socket_channel.hpp"
#include "lanes/transport.hpp"
#include "memory/gpu_block.hpp"
#include "peerlane/error.hpp"

namespace peerlane::lanes {
namespace {

wire::Offer offer_chunks(memory::Address address, std::uint64_t size, int gpu) {
  const cuda::OnGpu on_gpu(gpu);
  const auto chunks = memory::chunks_under(address, size, gpu);
  if (!chunks) throw Error("the far memory has been freed");
  wire::Offer offer{Lane::cuda_ipc, memory::identity_of(*chunks), chunks->front().start};
  for (const memory::Chunk& chunk : *chunks) {
    if (chunk.start != offer.address + offer.size)
      throw Error("the far memory changed while it was exported");
    memory::ChunkHandle handle = memory::export_chunk(chunk);
    offer.parts.push_back({chunk.identity(), chunk.size, std::move(handle.fabric), std::move(handle.fd)});
    offer.size += chunk.size;
  }
  return offer;
}

std::shared_ptr<memory::Block> map_legacy(const wire::Offer& offer, int gpu) {
  try {
    return memory::map_legacy(wire::decode<cuda::IpcHandle>(offer.handle), gpu);
  } catch (const Error& error) {
    throw Error(fmt::format("{}; containers must share their IPC namespace", error.what()));
  }
}

/// The driver maps a legacy handle whole, whatever size the peer claims for it.
std::shared_ptr<memory::Block> at_least(std::uint64_t size, std::shared_ptr<memory::Block> mapped, int gpu) {
  const cuda::OnGpu on_gpu(gpu);
  const cuda::PointerFacts facts = cuda::inspect(mapped->address());
  if (size > facts.start + facts.size - mapped->address())
    throw Error("the far memory is smaller than its offer");
  return mapped;
}

class CudaIpc final : public Transport {
 public:
  wire::Offer offer(memory::Address address, std::uint64_t size, Device device) const override {
    if (const auto allocation = memory::find_allocation(address, size)) {
      return {Lane::cuda_ipc,
              allocation->id,
              allocation->block->address(),
              allocation->size,
              {},
              allocation->fd,
              {},
              allocation->fabric};
    }
    const cuda::PointerFacts facts = cuda::inspect(address);
    if (!facts.has_legacy_handle) return offer_chunks(address, size, device.index());
    const cuda::IpcHandle handle = memory::export_legacy(facts.start, device.index());
    return {Lane::cuda_ipc, facts.buffer_id, facts.start, facts.size, wire::encode(handle)};
  }

  std::shared_ptr<memory::Block> map(const wire::Offer& offer, int gpu) const override {
    if (!offer.handle.empty()) return at_least(offer.size, map_legacy(offer, gpu), gpu);
    if (offer.parts.empty()) return memory::map_on_gpu(offer.attached, offer.size, gpu);
    std::vector<memory::ChunkHandle> chunks;
    chunks.reserve(offer.parts.size());
    for (const wire::OfferPart& part : offer.parts) chunks.push_back({part.size, part.attached, part.fabric});
    return memory::map_on_gpu(chunks, gpu);
  }

  /// For requests and verdicts. The bytes cross a buffer on the GPU, where the two ends can share one.
  std::unique_ptr<Channel> carry(os::SharedSocket socket, const End&) const override {
    return std::make_unique<SocketChannel>(std::move(socket));
  }
};

}  // namespace

const Transport& cuda_ipc_transport() { return os::per_process<CudaIpc>(); }

}  // namespace peerlane::lanes
