#pragma once

#include <atomic>
#include <cstdint>

#include <memory>
#include "cuda/driver.hpp"

namespace peerlane::sync {

/// A 64-bit number that grows. In pinned memory a stream can raise it or wait for it, and a thread can
/// do either without calling the driver.
class alignas(64) Counter {
 public:
  std::uint64_t value() const { return value_.load(std::memory_order_acquire); }
  bool reached(std::uint64_t wanted) const { return value() >= wanted; }

  /// Not while a stream may raise it further.
  void set(std::uint64_t value) { value_.store(value, std::memory_order_release); }

  /// Takes effect after the stream's earlier work, whose writes are visible everywhere by then.
  cuda::Result raise_on(cuda::StreamHandle stream, std::uint64_t value) {
    return cuda::driver().cuStreamWriteValue64_v2(stream, address(), value, 0);
  }

  /// Such a wait has no time limit, so a thread must see to it that the value comes.
  cuda::Result await_on(cuda::StreamHandle stream, std::uint64_t value) const {
    return cuda::driver().cuStreamWaitValue64_v2(stream, address(), value, 0);
  }

  cuda::Address address() const { return reinterpret_cast<cuda::Address>(&value_); }

 private:
  std::atomic<std::uint64_t> value_ = 0;
};

/// The moment at which a counter reaches a value.
struct Flag {
  std::shared_ptr<Counter> counter;
  std::uint64_t value = 0;

  bool is_up() const { return counter->reached(value); }
};

}  // namespace peerlane::sync
