#pragma once

#include <mutex>
#include <vector>

#include "shares/shelf.hpp"
#include "shares/view.hpp"

namespace peerlane::messaging {

/// GPU memory, shared with one peer, where a stream leaves its messages. The stream then need not wait for
/// the receiver, the peer maps memory once rather than for each tensor, and any allocator will do.
class Outbox {
  struct Chunk;

 public:
  static constexpr std::uint64_t most_bytes = std::uint64_t{256} << 20;

  struct Slot {
    /// Of the whole share. Holding it holds the slot.
    std::shared_ptr<const shares::View> chunk;
    std::uint64_t share;
    std::uint64_t offset;
    layout::Address address;
  };

  Outbox(shares::Shelf& shelf, std::uint64_t session) : shelf_(shelf), session_(session) {}

  /// Nothing if it is full, or the GPU is.
  std::optional<Slot> reserve(std::uint64_t bytes, int gpu);

  bool is_empty();

  /// Lets the memory go, once the slots have.
  void clear();

 private:
  using Chunks = std::vector<std::shared_ptr<Chunk>>;

  Chunks::iterator find_room(std::uint64_t bytes, int gpu);

  shares::Shelf& shelf_;
  std::uint64_t session_;
  std::mutex mutex_;
  Chunks chunks_;
};

}  // namespace peerlane::messaging
