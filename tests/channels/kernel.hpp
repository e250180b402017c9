#pragma once

#include "channels/script.hpp"
#include "support/streams.hpp"

namespace peerlane::test {

/// Runs scripts, one at a time, on a stream of its own.
class Kernel {
 public:
  /// Loads it, which would later wait for kernels that spin.
  Kernel();

  /// How many threads make a large block here.
  static unsigned many_threads();

  /// Returns once it is running.
  void launch(Script script);

  bool stays_busy() const { return stream_.stays_busy(); }

  /// Throws if it hangs.
  void await_end() const;
  /// The same, and gives how many calls succeeded. Throws if its threads differ in that.
  unsigned long finish() const;

 private:
  Report& report() const { return *reinterpret_cast<Report*>(report_.data()); }

  gpu::Stream stream_;
  gpu::Pinned report_{sizeof(Report)};
  unsigned threads_ = 0;
};

void launch_simulated(void* stream, const Script& script);

}  // namespace peerlane::test
