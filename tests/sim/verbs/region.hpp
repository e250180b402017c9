#pragma once

// Registered memory, and a NIC's checked access to it. Every packet looks its key up anew, so nothing touches
// a region once it is deregistered.

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "aperture.hpp"
#include "api.hpp"

namespace peerlane::sim::verbs {

struct Region : ibv_mr {
  std::uint64_t start = 0;  ///< As work requests name it.
  unsigned access = 0;
  std::uint64_t locked_bytes = 0;
  std::unique_ptr<Aperture> aperture;  ///< Null for host memory.
};

class Regions {
 public:
  Regions();

  /// Gives it its keys. The two differ, and are not used again.
  Region& add(Region region);
  void remove(const ibv_mr& region);
  [[nodiscard]] std::size_t size() const { return by_local_key_.size(); }
  [[nodiscard]] std::uint64_t locked_bytes() const { return locked_bytes_; }

  // In these, `access` is what the region must allow. If it is remote, the entries' keys are remote keys.

  [[nodiscard]] bool allow(const ibv_qp& user, std::span<const ibv_sge> entries, unsigned access) const;
  /// Fills `bytes` from `offset` into the entries on. False if that is not allowed.
  [[nodiscard]] bool gather(const ibv_qp& user, std::span<const ibv_sge> entries, unsigned access,
                            std::size_t offset, std::span<std::byte> bytes) const;
  [[nodiscard]] bool scatter(const ibv_qp& user, std::span<const ibv_sge> entries, unsigned access,
                             std::size_t offset, std::span<std::byte> bytes) const;

  /// Lands what the queue pair has written to GPUs, so that it cannot land later.
  void settle(const ibv_qp& writer) const;

 private:
  [[nodiscard]] const Region* find(const ibv_qp& user, const ibv_sge& entry, unsigned access) const;
  template <class Mover>
  bool for_each_part(const ibv_qp& user, std::span<const ibv_sge> entries, unsigned access,
                     std::size_t offset, std::span<std::byte> bytes, const Mover& move) const;

  std::map<std::uint32_t, Region> by_local_key_;
  std::uint32_t last_key_;
  std::uint64_t locked_bytes_ = 0;
};

std::uint64_t total_length(std::span<const ibv_sge> entries);

}  // namespace peerlane::sim::verbs
