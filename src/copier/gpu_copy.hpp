#pragma once

#include "copier/copy_call.hpp"

namespace peerlane::copier {

/// Copies, on one of the library's streams, between operands that one GPU reaches: its own memory, or pinned
/// host memory. They must outlive it.
class GpuCopy {
 public:
  GpuCopy(const Operand& dst, const Operand& src);
  GpuCopy(const GpuCopy&) = delete;
  GpuCopy& operator=(const GpuCopy&) = delete;
  /// Waits for what it has queued, so that nothing lands late.
  ~GpuCopy();

  /// Moves happen in order.
  Ticket enqueue(Move move);

  std::optional<os::Failure> take_failure() { return call_.take_failure(); }

 private:
  int gpu_;
  CopyCall call_;
  GpuStation::Lent queue_;
  Ticket last_;
};

}  // namespace peerlane::copier
