#pragma once

// An application's streams and graphs, on a real GPU or the simulated one.
//
// While any stream waits for a value, freeing device or pinned memory blocks. So a test lets its streams
// finish before its memory goes.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <thread>

#include "peerlane/transfer.hpp"
#include "support/bytes.hpp"

namespace peerlane::test::gpu {

/// A stream that does not synchronise with the default one. Copies of the handle name the same stream.
class Stream {
 public:
  Stream();

  void* get() const { return handle_.get(); }
  /// For `{.stream = stream.cuda()}`.
  CudaStream cuda() const { return {get()}; }

  // These queue work, or capture it. The memory is on the GPU, or pinned.
  void set(void* dst, std::uint8_t value, std::size_t size) const;
  void copy(void* dst, const void* src, std::size_t size) const;
  /// A host function, which must not call CUDA. It is kept for as long as this stream.
  void run(std::function<void()> function) const;
  /// Work that takes some milliseconds, so that whatever fails to wait for it comes first.
  void dawdle() const;
  /// Makes later work wait for what `other` has been given so far.
  void follow(const Stream& other) const;

  /// Whether all its work ends within `patience`.
  testing::AssertionResult finishes() const;
  /// Whether it still has work after a `moment`.
  testing::AssertionResult stays_busy() const;

 private:
  bool is_idle() const;

  std::shared_ptr<void> handle_;
  std::shared_ptr<std::list<std::function<void()>>> host_functions_;
};

/// Pinned host memory, through which a stream supplies data or shows what it sees.
class Pinned {
 public:
  explicit Pinned(std::size_t size);
  explicit Pinned(const Bytes& bytes);

  std::uint8_t* data() const { return static_cast<std::uint8_t*>(memory_.get()); }
  std::span<std::uint8_t> bytes() const { return {data(), size_}; }

 private:
  std::shared_ptr<void> memory_;
  std::size_t size_;
};

/// Makes a stream wait for a value until `release`. Unlike a `Hold`, it lets the host functions of other
/// streams run. If a call blocks on that stream, the stall gives way after some seconds and fails the test.
class Stall {
 public:
  explicit Stall(const Stream& stream);
  Stall(const Stall&) = delete;
  Stall& operator=(const Stall&) = delete;
  ~Stall() = default;

  void release() { releaser_.request_stop(); }

 private:
  std::jthread releaser_;
};

/// A captured and instantiated graph.
class Graph {
 public:
  /// Captures what `queue_work` gives to `stream`, in the global mode, which is the strictest. Throws if that
  /// spoils the capture.
  Graph(const Stream& stream, const std::function<void()>& queue_work);

  void launch(const Stream& stream) const;
  /// Does not wait for launches. The driver lets go of what the graph holds some time after they end.
  void destroy() { executable_.reset(); }

 private:
  std::shared_ptr<void> executable_;
};

}  // namespace peerlane::test::gpu
