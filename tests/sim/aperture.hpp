#pragma once

// What the simulated driver offers to the simulated verbs, which look it up at run time. Needs no cuda.h.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace peerlane::sim {

/// GPU memory that is open to a NIC. It stays so if it is freed, although its addresses may be used again.
/// Accesses fail on the part of a page that lies beyond the allocation.
class Aperture {
 public:
  virtual ~Aperture() = default;

  [[nodiscard]] virtual bool read(std::size_t offset, std::span<std::byte> bytes) = 0;
  [[nodiscard]] virtual bool write(std::size_t offset, std::span<const std::byte> bytes,
                                   std::uint32_t queue_pair) = 0;
  /// Lands the writes of that queue pair that still wait for a flush.
  virtual void settle(std::uint32_t queue_pair) = 0;
};

}  // namespace peerlane::sim

// Both give zero or an errno value.
extern "C" {
/// Succeeds without an aperture if the address is not a GPU's.
[[gnu::visibility("default")]] int peerlane_sim_open_address(
    std::uint64_t address, std::size_t size, std::unique_ptr<peerlane::sim::Aperture>* aperture);
[[gnu::visibility("default")]] int peerlane_sim_open_dmabuf(
    int fd, std::uint64_t offset, std::size_t size, std::unique_ptr<peerlane::sim::Aperture>* aperture);
}
