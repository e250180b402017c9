#include "cuda/gpudirect.hpp"

#include <fmt/core.h>

#include "cuda/gpu.hpp"

namespace peerlane::cuda {
namespace {

/// As an ordering and as a flush's scope: the GPU that has the memory.
constexpr int owner = 100;

bool needs_flush(int gpu) { return attribute(gpu, Attribute::writes_ordering) < owner; }

}  // namespace

GpuDirectClaims gpudirect_claims(int gpu) {
  constexpr int flush_by_host = 1;
  return {.is_supported = attribute(gpu, Attribute::gpudirect) != 0,
          .covers_cumem = attribute(gpu, Attribute::gpudirect_with_cumem) != 0,
          .has_dma_buf = attribute(gpu, Attribute::dma_buf) != 0,
          .needs_flush = needs_flush(gpu),
          .can_flush = (attribute(gpu, Attribute::flush_options) & flush_by_host) != 0};
}

os::Fd export_dma_buf(int gpu, Address address, std::uint64_t size) {
  constexpr int dma_buf_descriptor = 1;
  const OnGpu on_gpu(gpu);
  int fd = -1;
  check(driver().cuMemGetHandleForAddressRange(&fd, address, size, dma_buf_descriptor, 0), "exporting it");
  return os::Fd(fd);
}

void flush_nic_writes(int gpu) {
  constexpr int current_context = 0;
  if (!needs_flush(gpu)) return;
  const OnGpu on_gpu(gpu);
  check(driver().cuFlushGPUDirectRDMAWrites(current_context, owner), "flushing a NIC's writes to the GPU");
}

os::Place place_of(int gpu) {
  return os::place_of_pci_device(fmt::format("{:04x}:{:02x}:{:02x}.0", attribute(gpu, Attribute::pci_domain),
                                             attribute(gpu, Attribute::pci_bus),
                                             attribute(gpu, Attribute::pci_device)));
}

}  // namespace peerlane::cuda
