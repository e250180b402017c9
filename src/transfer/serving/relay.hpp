#pragma once

#include <optional>

#include "memory/block.hpp"
#include "transfer/serving/link.hpp"
#include "wire/data_messages.hpp"

namespace peerlane::transfer {

/// A buffer on one GPU that both ends of a link have mapped, for far memory that cannot be mapped itself. One
/// end packs a chunk into it and the other unpacks that; the link's requests and verdicts say whose turn it
/// is.
class Relay {
 public:
  struct Attempt;

  /// The first exchange on a new link, for the end that has the buffer and for the end that maps it. If it
  /// cannot be had or shared, the link carries the bytes itself. `user` is the GPU for which it is mapped, if
  /// that is not the one that it is on.
  static Attempt propose(Link& link, std::optional<int> gpu);
  static Attempt accept(Link& link, const wire::RelayBuffer& proposal, std::optional<int> user = {});

  const std::shared_ptr<memory::Block>& block() const { return block_; }
  std::uint64_t size() const { return size_; }
  int gpu() const { return gpu_; }

  /// These return once the GPU is done with the operand and the buffer.
  void pack(const copier::Operand& src, layout::Range range) const;
  void unpack(const copier::Operand& dst, layout::Range range) const;

 private:
  Relay(std::shared_ptr<memory::Block> block, std::uint64_t size, int gpu, bool is_peer_memory)
      : block_(std::move(block)), size_(size), gpu_(gpu), is_peer_memory_(is_peer_memory) {}

  copier::Operand buffer_for(const copier::Operand& other, std::uint64_t bytes) const;

  std::shared_ptr<memory::Block> block_;
  std::uint64_t size_;
  int gpu_;
  bool is_peer_memory_;
};

struct Relay::Attempt {
  std::optional<Relay> relay;
  std::string obstacle;
  /// There is a buffer, and the driver keeps the GPU from it.
  bool is_unreachable = false;
};

}  // namespace peerlane::transfer
