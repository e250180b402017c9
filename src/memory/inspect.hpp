#pragma once

// What a range of addresses is.

#include <span>

#include "cuda/gpu.hpp"
#include "layout/segments.hpp"
#include "memory/chunks.hpp"

namespace peerlane::memory {

/// Where some segments live, and which allocations they were part of when they were looked at.
class Whereabouts {
 public:
  /// Throws `std::invalid_argument` if the segments are not where `claimed` says, or not all in one place.
  /// Host memory never brings the CUDA driver up.
  Whereabouts(const layout::Segments& segments, std::optional<Device> claimed);

  Device device() const { return device_; }

  /// False if any chunk of GPU memory has been freed since, even if new memory has the same address.
  bool unchanged() const;

 private:
  void add_chunks(Address address, std::uint64_t size, const cuda::PointerFacts& facts);

  Device device_;
  std::vector<Chunk> chunks_;
};

/// True if `gpu` reaches all these host ranges directly. Pins those that came from `allocate`.
bool all_pinned(std::span<const Address> addresses, std::span<const std::uint64_t> sizes, int gpu);

}  // namespace peerlane::memory
