#include "spool.hpp"

#include "peerlane/error.hpp"
#include "report.hpp"

namespace peerlane::nccl {
namespace {

constexpr std::int64_t mib = 1 << 20;

/// What the process's spools may still take. A rank with very many peers gives the later ones less.
std::atomic<std::int64_t> budget = 256 * mib;

std::size_t fair_size() { return std::clamp<std::int64_t>(budget / 8 / mib, 1, 16) * mib; }

}  // namespace

Spool::Spool(Network& network)
    : network_(network),
      share_(network.switchboard().new_id()),
      size_(fair_size()),
      memory_(std::make_unique_for_overwrite<char[]>(size_)) {
  const Tensor tensor{.data = memory_.get(),
                      .shape = {static_cast<std::int64_t>(size_)},
                      .device = Device::cpu(),
                      .owner = memory_};
  network.context().register_memory(tensor).share({.writable = true, .name = std::to_string(share_)});
  budget -= static_cast<std::int64_t>(size_);
}

Spool::~Spool() {
  budget += static_cast<std::int64_t>(size_);
  guarded([this] { network_.context().revoke(std::to_string(share_), network_.patience()); });
}

std::string_view Spool::read(std::uint64_t offset, std::uint64_t bytes) const {
  if (offset > size_ || bytes > size_ - offset) throw Error("the sender named bytes outside the spool");
  return {memory_.get() + offset, bytes};
}

}  // namespace peerlane::nccl
