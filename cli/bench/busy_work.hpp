#pragma once

#include <atomic>
#include <cstdint>
#include <future>

#include "peerlane/context.hpp"

namespace peerlane::cli {

/// Stands for the owner's own work: strided copies within a device, queued so that it never falls idle.
class BusyWork {
 public:
  /// Has begun when it returns. Takes twice `bytes` of memory, within limits.
  BusyWork(Device device, std::uint64_t bytes);
  ~BusyWork() { stopped_ = true; }

  /// Stops, and throws if the work had failed.
  void finish();

 private:
  Context context_{{.listen = "local"}};
  std::atomic<bool> stopped_ = false;
  std::future<void> loop_;
};

}  // namespace peerlane::cli
