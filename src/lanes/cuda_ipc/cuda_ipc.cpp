// GPU memory of another process on this machine: by descriptor if it came from `allocate`, and otherwise by
// the legacy handle of the whole allocation that it lies in.

#include "cuda/gpu.hpp"
#include "lanes/transport.hpp"
#include "memory/gpu_block.hpp"
#include "peerlane/error.hpp"

namespace peerlane::lanes {
namespace {

class CudaIpc final : public Transport {
 public:
  wire::Offer offer(memory::Address address, std::uint64_t size, Device device) const override {
    if (const auto allocation = memory::find_allocation(address, size)) {
      return {Lane::cuda_ipc, allocation->id, allocation->block->address(), allocation->size, {},
              allocation->fd};
    }
    const cuda::PointerFacts facts = cuda::inspect(address);
    if (!facts.has_legacy_handle) {
      throw Unsupported(
          "the far memory has no IPC handle (it is from cudaMallocAsync, expandable_segments or cuMemCreate, "
          "or "
          "is managed); take it from cudaMalloc, PyTorch's default allocator or allocate()");
    }
    const cuda::IpcHandle handle = memory::export_legacy(facts.start, device.index());
    return {Lane::cuda_ipc, facts.buffer_id, facts.start, facts.size, wire::encode(handle)};
  }

  std::shared_ptr<memory::Block> map(const wire::Offer& offer, int gpu) const override {
    if (offer.handle.empty()) return memory::map_on_gpu(offer.attached, offer.size, gpu);
    return memory::map_legacy(wire::decode<cuda::IpcHandle>(offer.handle), gpu);
  }
};

}  // namespace

const Transport& cuda_ipc_transport() { return os::per_process<CudaIpc>(); }

}  // namespace peerlane::lanes
