#pragma once

#include <atomic>
#include <cstdint>

#include "cuda/driver.hpp"

namespace peerlane::sync {

/// A 64-bit number that only grows. In pinned memory a stream can raise it, and a thread can watch it
/// without calling the driver.
class alignas(64) Counter {
 public:
  bool reached(std::uint64_t value) const { return value_.load(std::memory_order_acquire) >= value; }

  /// Takes effect after the stream's earlier work, whose writes are visible everywhere by then.
  cuda::Result raise_on(cuda::StreamHandle stream, std::uint64_t value) {
    return cuda::driver().cuStreamWriteValue64_v2(stream, reinterpret_cast<cuda::Address>(&value_), value, 0);
  }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

}  // namespace peerlane::sync
