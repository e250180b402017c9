#include "address_space.hpp"

#include <sys/mman.h>

#include <iterator>

namespace peerlane::sim {
namespace {

constexpr std::size_t arena_size = 4 * gpu_memory;
constexpr std::size_t guard_bytes = 4096;  // So that an overrun never lands in a neighbour.
constexpr std::size_t allocation_alignment = 512;

template <class Spans>
auto* containing(Spans& spans, Address address) {
  auto next = spans.upper_bound(address);
  const bool found = next != spans.begin() && std::prev(next)->second.contains(address);
  return found ? &std::prev(next)->second : nullptr;
}

}  // namespace

AddressSpace::AddressSpace() {
  void* arena = mmap(nullptr, arena_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (arena != MAP_FAILED) arena_ = {reinterpret_cast<Address>(arena), arena_size};
}

Span AddressSpace::reserve(std::size_t size, std::size_t alignment) {
  require(size <= arena_.size, CUDA_ERROR_OUT_OF_MEMORY);
  Span span{round_up(arena_.start, alignment), size};
  for (const auto& [start, taken] : reservations_) {
    if (span.end() + guard_bytes <= start) break;
    span.start = round_up(taken.end() + guard_bytes, alignment);
  }
  require(arena_.contains(span.start, size), CUDA_ERROR_OUT_OF_MEMORY);
  return reservations_[span.start] = span;
}

void AddressSpace::unreserve(Address start) { reservations_.erase(start); }

Span AddressSpace::reservation(Address address) const {
  const Span* found = containing(reservations_, address);
  return found != nullptr ? *found : Span{};
}

Range& AddressSpace::add(Window window, Origin origin, int gpu) {
  require(!overlaps(window));
  Range range{std::move(window), origin, gpu, ++last_buffer_id_};
  if (range.on_host()) {
    range.access.fill(CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  } else if (origin != Origin::mapped) {
    range.access[gpu] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  }
  return ranges_[range.start] = range;
}

Range& AddressSpace::place(const std::shared_ptr<Storage>& storage, Origin origin, int gpu) {
  return add({reserve(storage->size(), allocation_alignment), storage->data(), storage}, origin, gpu);
}

void AddressSpace::remove(const Range& range) {
  const Address start = range.start;
  if (range.origin != Origin::mapped) unreserve(start);
  ranges_.erase(start);
}

Range* AddressSpace::find(Address address) { return containing(ranges_, address); }

bool AddressSpace::overlaps(Span span) const {
  const auto next = ranges_.lower_bound(span.end());
  return next != ranges_.begin() && std::prev(next)->second.end() > span.start;
}

std::vector<Range*> AddressSpace::overlapping(Span span) {
  std::vector<Range*> ranges;
  const Range* first = find(span.start);
  auto next = ranges_.lower_bound(first != nullptr ? first->start : span.start);
  for (; next != ranges_.end() && next->first < span.end(); ++next) ranges.push_back(&next->second);
  return ranges;
}

std::vector<Range*> AddressSpace::covering(Span span) {
  std::vector<Range*> ranges;
  for (Address next = span.start; next - span.start < span.size; next = ranges.back()->end()) {
    Range* range = find(next);
    if (range == nullptr || (!ranges.empty() && range->origin != Origin::mapped)) return {};
    ranges.push_back(range);
  }
  return ranges;
}

std::vector<Range*> AddressSpace::all(Origin origin) {
  std::vector<Range*> ranges;
  for (auto& [start, range] : ranges_) {
    if (range.origin == origin) ranges.push_back(&range);
  }
  return ranges;
}

}  // namespace peerlane::sim
