#pragma once

#include "copier/operand.hpp"
#include "sync/watcher.hpp"
#include "sync/work.hpp"

namespace peerlane::copier {

/// Copies between any two operands that this process can address.
class Copier {
 public:
  Copier(os::ThreadPool& threads, sync::Watcher& watcher) : threads_(threads), watcher_(watcher) {}

  /// Readies a GPU ahead of its first copy.
  static void prepare(int gpu);

  /// Holds `work` until the copy has ended. The work must keep both operands alive.
  void start(const Operand& dst, const Operand& src, layout::Range range, const sync::SharedWork& work);

  /// The same through a third GPU, whose memory the GPUs of both operands reach.
  void start_relayed(const Operand& dst, const Operand& src, int relay, layout::Range range,
                     const sync::SharedWork& work);

 private:
  void start_on_cpu(const Operand& dst, const Operand& src, layout::Range range,
                    const sync::SharedWork& work);
  void start_on_gpu(const Operand& dst, const Operand& src, layout::Range range,
                    const sync::SharedWork& work);
  void start_staged(const Operand& dst, const Operand& src, layout::Range range,
                    const sync::SharedWork& work);

  os::ThreadPool& threads_;
  sync::Watcher& watcher_;
};

}  // namespace peerlane::copier
