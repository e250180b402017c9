#pragma once

// GPUDirect RDMA: which GPU memory a NIC may reach, and how well that works.

#include <memory>
#include <string_view>
#include <vector>

#include "address_space.hpp"
#include "aperture.hpp"

namespace peerlane::sim {

/// See `set_gpudirect` and `set_rdma_ordering` in hooks.hpp.
struct GpuDirect {
  enum class Mode { dmabuf, peermem, none, unsupported, corrupt };

  Mode mode = Mode::dmabuf;
  bool orders_writes = false;

  void set_mode(std::string_view name);
  void set_ordering(std::string_view name);

  [[nodiscard]] bool claims_rdma() const { return mode != Mode::unsupported; }
  [[nodiscard]] bool claims_dmabuf() const { return claims_rdma() && mode != Mode::peermem; }
  [[nodiscard]] bool registers_dmabufs() const { return mode == Mode::dmabuf || mode == Mode::corrupt; }
  [[nodiscard]] bool registers_addresses() const { return mode == Mode::peermem || mode == Mode::corrupt; }

  /// `ranges` are those that `rdma_ranges` gives for `span`.
  [[nodiscard]] std::unique_ptr<Aperture> open(Span span, const std::vector<Range*>& ranges) const;
};

constexpr std::size_t host_page = 4096;

/// The ranges whose pages cover `span`. None, unless all are of one GPU and may be opened to a NIC.
std::vector<Range*> rdma_ranges(AddressSpace& memory, Span span);

}  // namespace peerlane::sim
