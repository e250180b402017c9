#include "chaos/buffer.hpp"

#include <fmt/core.h>

#include <cstring>

#include "os/ordered_by_peer.hpp"

namespace peerlane::test::chaos {
namespace {

constexpr std::int64_t most_bytes = mib;
/// Half of the pages are guards.
constexpr std::int64_t capacity = 2 * most_bytes;

std::span<const std::uint8_t> poison_of(std::int64_t bytes) {
  static const Bytes all(capacity, 0x5c);
  return std::span(all).first(bytes);
}

Memory draw_memory(const Settings& settings, Dice& dice) {
  using enum Memory;
  if (!settings.gpu || dice.one_in(4)) return dice.pick(std::array{pageable, allocated});
  return dice.pick(std::array{pinned, gpu, gpu_allocated, gpu_pool, gpu_chunks});
}

void require_poison(const Bytes& bytes, Memory memory, std::string_view otherwise) {
  if (const auto same = same_bytes(bytes, poison_of(std::ssize(bytes))); !same)
    throw std::logic_error(fmt::format("{}, in {} memory: {}", otherwise, to_string(memory), same.message()));
}

}  // namespace

Pages Pages::draw(Dice& dice) {
  // On both sides of each size at which another way of copying takes over.
  const std::int64_t bytes_each =
      dice.pick(std::array<std::int64_t, 6>{7, 256, 1000, 4 * kib, 16 * kib, 256 * kib});
  return {1 + dice.below(std::min<std::int64_t>(most_bytes / bytes_each, dice.one_in(2) ? 8 : 256)),
          bytes_each};
}

Buffer::Buffer(Context& context, const Settings& settings, Tally& tally, Dice& dice)
    : context_(context),
      tally_(tally),
      memory_(draw_memory(settings, dice)),
      arena_(context, memory_, {capacity, 1}) {
  arena_.write(0, poison_of(capacity));
}

View Buffer::select(Pages pages, Dice& dice) {
  pages_ = pages;
  places_ = scattered(pages.count, 2 * pages.count, dice.seed());
  require_poison(read(extent()), memory_, "a late write");
  if (!region_) region_ = arena_.register_with(context_, tensor_at(0, {capacity}));
  return region_->slice(0, 0, extent()).reshape({-1, pages.bytes_each}).take(0, places_);
}

void Buffer::write(const Bytes& contents) {
  Bytes image(extent());
  std::memcpy(image.data(), poison_of(extent()).data(), image.size());
  for (std::int64_t page = 0; page < pages_.count; ++page)
    std::memcpy(&image[places_[page] * pages_.bytes_each], &contents[page * pages_.bytes_each],
                pages_.bytes_each);
  const os::OrderedByPeer ordered{};
  arena_.write(0, image);
}

Bytes Buffer::read() {
  Bytes image = read(extent());
  Bytes contents(pages_.bytes());
  for (std::int64_t page = 0; page < pages_.count; ++page) {
    std::uint8_t* place = &image[places_[page] * pages_.bytes_each];
    std::memcpy(&contents[page * pages_.bytes_each], place, pages_.bytes_each);
    std::memcpy(place, poison_of(pages_.bytes_each).data(), pages_.bytes_each);
  }
  require_poison(image, memory_, "a write outside the view");
  return contents;
}

void Buffer::poison() {
  read();
  const os::OrderedByPeer ordered{};
  arena_.write(0, poison_of(extent()));
}

void Buffer::check_poison() { require_poison(read(capacity), memory_, "a late write"); }

Region Buffer::give_up_region() { return std::exchange(region_, std::nullopt).value(); }

Bytes Buffer::read(std::int64_t bytes) {
  Bytes image(bytes);
  const os::OrderedByPeer ordered{};
  arena_.read(0, image);
  tally_.add_checked(bytes);
  return image;
}

std::int64_t Buffer::extent() const { return 2 * pages_.bytes(); }

}  // namespace peerlane::test::chaos
