#pragma once

// The driver's part in letting a NIC reach a GPU's memory.

#include "cuda/driver.hpp"
#include "os/fd.hpp"
#include "os/place.hpp"

namespace peerlane::cuda {

/// What the driver says. Only a trial shows whether a NIC can make use of it.
struct GpuDirectClaims {
  bool is_supported = false;
  /// For cuMem memory that was made with the flag.
  bool covers_cumem = false;
  bool has_dma_buf = false;
  /// What a NIC has written is not yet there for a kernel that is running.
  bool needs_flush = false;
  bool can_flush = false;
};

GpuDirectClaims gpudirect_claims(int gpu);

/// The range is whole pages. Throws `Error`.
os::Fd export_dma_buf(int gpu, Address address, std::uint64_t size);

/// Makes what NICs have written to the GPU visible to all its work, if that takes anything.
void flush_nic_writes(int gpu);

os::Place place_of(int gpu);

}  // namespace peerlane::cuda
