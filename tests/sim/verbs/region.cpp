#include "region.hpp"

#include <unistd.h>

#include <algorithm>

#include "device.hpp"

// ThreadSanitizer's, and null without it. Either pair hides both reads and writes.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesBegin(const char* file, int line);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesEnd(const char* file, int line);
}

namespace peerlane::sim::verbs {
namespace {

constexpr std::uint32_t remote_key_bit = 1;

// What orders a NIC's accesses often passes through another process, where ThreadSanitizer cannot follow.
void copy_by_dma(void* to, const void* from, std::size_t bytes) {
  if (AnnotateIgnoreWritesBegin != nullptr) AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
  std::memcpy(to, from, bytes);
  if (AnnotateIgnoreWritesEnd != nullptr) AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}

}  // namespace

// One process's keys are unlikely to fit another's regions.
Regions::Regions() : last_key_(static_cast<std::uint32_t>(getpid()) << 16) {}

Region& Regions::add(Region region) {
  region.lkey = last_key_ += 2;
  region.rkey = region.lkey | remote_key_bit;
  locked_bytes_ += region.locked_bytes;
  return by_local_key_[last_key_] = std::move(region);
}

void Regions::remove(const ibv_mr& region) {
  const auto found = by_local_key_.find(region.lkey);
  require(found != by_local_key_.end());
  locked_bytes_ -= found->second.locked_bytes;
  by_local_key_.erase(found);
}

const Region* Regions::find(const ibv_qp& user, const ibv_sge& entry, unsigned access) const {
  const bool remote = (access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE)) != 0;
  const auto found = by_local_key_.find(remote ? entry.lkey ^ remote_key_bit : entry.lkey);
  if (found == by_local_key_.end()) return nullptr;
  const Region& region = found->second;
  const std::uint64_t offset = entry.addr - region.start;
  const bool inside = offset <= region.length && entry.length <= region.length - offset;
  return inside && region.pd == user.pd && (region.access & access) == access ? &region : nullptr;
}

bool Regions::allow(const ibv_qp& user, std::span<const ibv_sge> entries, unsigned access) const {
  return std::ranges::all_of(entries, [&](const ibv_sge& entry) {
    return entry.length == 0 || find(user, entry, access) != nullptr;
  });
}

template <class Mover>
bool Regions::for_each_part(const ibv_qp& user, std::span<const ibv_sge> entries, unsigned access,
                            std::size_t offset, std::span<std::byte> bytes, const Mover& move) const {
  for (const ibv_sge& entry : entries) {
    const std::size_t skipped = std::min<std::size_t>(offset, entry.length);
    const std::size_t size = std::min(bytes.size(), entry.length - skipped);
    offset -= skipped;
    if (size == 0) continue;
    const Region* region = find(user, entry, access);
    if (region == nullptr || !move(*region, entry.addr + skipped - region->start, bytes.first(size)))
      return false;
    bytes = bytes.subspan(size);
  }
  return bytes.empty();
}

bool Regions::gather(const ibv_qp& user, std::span<const ibv_sge> entries, unsigned access,
                     std::size_t offset, std::span<std::byte> bytes) const {
  const auto read = [&](const Region& region, std::size_t at, std::span<std::byte> part) {
    if (region.aperture) {
      device_of(user.context).counters.bytes_from_gpu += part.size();
      return region.aperture->read(at, part);
    }
    copy_by_dma(part.data(), static_cast<std::byte*>(region.addr) + at, part.size());
    return true;
  };
  return for_each_part(user, entries, access, offset, bytes, read);
}

bool Regions::scatter(const ibv_qp& user, std::span<const ibv_sge> entries, unsigned access,
                      std::size_t offset, std::span<std::byte> bytes) const {
  const auto write = [&](const Region& region, std::size_t at, std::span<std::byte> part) {
    if (region.aperture) {
      device_of(user.context).counters.bytes_to_gpu += part.size();
      return region.aperture->write(at, part, user.qp_num);
    }
    copy_by_dma(static_cast<std::byte*>(region.addr) + at, part.data(), part.size());
    return true;
  };
  return for_each_part(user, entries, access, offset, bytes, write);
}

void Regions::settle(const ibv_qp& writer) const {
  for (const auto& [key, region] : by_local_key_) {
    if (region.aperture && region.pd == writer.pd) region.aperture->settle(writer.qp_num);
  }
}

std::uint64_t total_length(std::span<const ibv_sge> entries) {
  std::uint64_t total = 0;
  for (const ibv_sge& entry : entries) total += entry.length;
  return total;
}

}  // namespace peerlane::sim::verbs
