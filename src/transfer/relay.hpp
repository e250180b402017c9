#pragma once

#include <optional>

#include "memory/block.hpp"
#include "transfer/link.hpp"

namespace peerlane::transfer {

/// A buffer on one GPU that both ends of a link have mapped, for far memory that cannot be mapped itself. One
/// end packs a chunk into it and the other unpacks that; the link's requests and verdicts say whose turn it
/// is.
class Relay {
 public:
  /// The first exchange on a new link, for its asking end and for its serving end. Both give nothing if the
  /// buffer cannot be had or shared; the link then carries the bytes itself.
  static std::optional<Relay> propose(Link& link, const peers::Peer& peer, int gpu);
  static std::optional<Relay> accept(Link& link);

  /// These return once the GPU is done with the operand and the buffer.
  void pack(const copier::Operand& src, layout::Range range) const;
  void unpack(const copier::Operand& dst, layout::Range range) const;

 private:
  Relay(std::shared_ptr<memory::Block> block, std::uint64_t size, int gpu)
      : block_(std::move(block)), size_(size), gpu_(gpu) {}

  copier::Operand buffer_for(const copier::Operand& other, std::uint64_t bytes) const;

  std::shared_ptr<memory::Block> block_;
  std::uint64_t size_;
  int gpu_;
};

}  // namespace peerlane::transfer
