#include "trays.hpp"

#include <utility>

#include "report.hpp"

namespace peerlane::nccl {

Trays::Loan Trays::lend() {
  std::unique_lock lock(mutex_);
  // Sends do without them, so a failure is only logged.
  if (!std::exchange(is_stocked_, true)) guarded([this] { stock(); });
  if (free_.empty()) return nullptr;
  const Tray* tray = free_.back();
  free_.pop_back();
  lock.unlock();
  return {tray, [this](const Tray* returned) {
            const std::lock_guard again(mutex_);
            free_.push_back(returned);
          }};
}

void Trays::stock() {
  constexpr std::int64_t count = 128;
  const std::shared_ptr<std::byte[]> memory = std::make_unique_for_overwrite<std::byte[]>(count * tray_bytes);
  const Region region = context_.register_memory(
      {.data = memory.get(), .shape = {count * tray_bytes}, .device = Device::cpu(), .owner = memory});
  all_.reserve(count);
  free_.reserve(count);
  for (std::int64_t from = 0; from < count * tray_bytes; from += tray_bytes)
    free_.push_back(&all_.emplace_back(Tray{memory.get() + from, region.slice(0, from, from + tray_bytes)}));
}

}  // namespace peerlane::nccl
