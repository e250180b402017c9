#include "messaging/outbox.hpp"

#include <algorithm>
#include <numeric>

#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane::messaging {
namespace {

constexpr std::uint64_t smallest_chunk = 8 << 20;
constexpr std::uint64_t alignment = 256;

/// Each slot holds a reference.
constexpr auto has_no_slots = [](const auto& chunk) { return chunk.use_count() == 1; };

shares::View allocate(std::uint64_t bytes, int gpu) {
  const auto allocation = memory::allocate(bytes, Device::cuda(gpu), memory::Fill::none);
  return shares::View::of({.data = reinterpret_cast<void*>(allocation->block->address()),
                           .shape = {static_cast<std::int64_t>(allocation->size)},
                           .device = Device::cuda(gpu),
                           .owner = std::const_pointer_cast<memory::Allocation>(allocation)});
}

}  // namespace

/// Filled from its start, and used again once all its slots are free.
struct Outbox::Chunk {
  Chunk(shares::Shelf& on, std::uint64_t session, std::uint64_t bytes, int gpu)
      : shelf(on),
        whole(allocate(bytes, gpu)),
        share(shelf.add({.entries = {{"", whole.region(), whole.selection()}}, .granted_to = session}, {},
                        os::never)) {}
  Chunk(const Chunk&) = delete;
  Chunk& operator=(const Chunk&) = delete;
  ~Chunk() { shelf.revoke_soon(share); }

  shares::Shelf& shelf;
  shares::View whole;
  std::uint64_t share;
  const int gpu = whole.device().index();
  const std::uint64_t size = whole.selection().nbytes();
  const layout::Address address = whole.segments().addresses.front();
  std::uint64_t filled = 0;
};

std::optional<Outbox::Slot> Outbox::reserve(std::uint64_t bytes, int gpu) {
  const std::uint64_t room = (bytes + alignment - 1) / alignment * alignment;
  const std::lock_guard lock(mutex_);
  const auto found = find_room(room, gpu);
  if (found == chunks_.end()) return std::nullopt;
  const std::shared_ptr<Chunk>& chunk = *found;
  const std::uint64_t offset = std::exchange(chunk->filled, chunk->filled + room);
  return Slot{{chunk, &chunk->whole}, chunk->share, offset, chunk->address + offset};
}

Outbox::Chunks::iterator Outbox::find_room(std::uint64_t bytes, int gpu) {
  for (auto next = chunks_.begin(); next != chunks_.end(); ++next) {
    Chunk& chunk = **next;
    if (has_no_slots(*next)) chunk.filled = 0;
    if (chunk.gpu == gpu && chunk.size - chunk.filled >= bytes) return next;
  }
  const std::uint64_t size = std::max(bytes, smallest_chunk);
  const auto fits = [&] {
    return std::accumulate(chunks_.begin(), chunks_.end(), size, [](std::uint64_t sum, const auto& chunk) {
             return sum + chunk->size;
           }) <= most_bytes;
  };
  if (size <= most_bytes && !fits()) std::erase_if(chunks_, has_no_slots);
  if (!fits()) return chunks_.end();
  try {
    return chunks_.insert(chunks_.end(), std::make_shared<Chunk>(shelf_, session_, size, gpu));
  } catch (const Error& error) {
    os::log(LogLevel::info, "a send holds its stream until it is received, since {}", error.what());
    return chunks_.end();
  }
}

bool Outbox::is_empty() {
  const std::lock_guard lock(mutex_);
  return std::ranges::all_of(chunks_, has_no_slots);
}

void Outbox::clear() {
  const std::lock_guard lock(mutex_);
  chunks_.clear();
}

}  // namespace peerlane::messaging
