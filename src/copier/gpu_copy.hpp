#pragma once

#include "copier/gpu_queue.hpp"
#include "copier/operand.hpp"
#include "copier/program.hpp"

namespace peerlane::copier {

/// Copies between operands that one GPU reaches: its own memory, or pinned host memory. They must outlive it.
class GpuCopy {
 public:
  GpuCopy(const Operand& dst, const Operand& src);
  GpuCopy(const GpuCopy&) = delete;
  GpuCopy& operator=(const GpuCopy&) = delete;
  /// Waits for what it has queued, so that nothing lands late.
  ~GpuCopy();

  /// One launch, or the copy engine where the runs are long. Moves happen in order.
  Ticket enqueue(Move move);

 private:
  struct Side {
    const Operand& operand;
    Program program{};
    std::shared_ptr<memory::Block> uploaded{};

    std::size_t inline_words() const { return uploaded ? 0 : program.size(); }
  };

  bool crosses_link() const { return !dst_.operand.on_gpu() || !src_.operand.on_gpu(); }
  bool suits_copy_engine() const;
  void use_copy_engine(Move move);
  void prepare_programs();
  void upload(Side& side);
  void launch(Move move);

  Side dst_;
  Side src_;
  int gpu_;
  GpuStation& station_;
  GpuStation::Lent queue_;
  Ticket last_;
};

}  // namespace peerlane::copier
