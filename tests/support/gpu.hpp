#pragma once

// The GPU as an application uses it: the primary context of the selected device, through a driver loaded
// here. No context stays current, so the library cannot lean on one.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

namespace peerlane::test::gpu {

/// Why there is no GPU to test on, if there is none. Otherwise this process now has a CUDA context.
std::optional<std::string> missing();

/// True if `PEERLANE_TEST_REQUIRE_GPU=1` makes a missing GPU a failure.
bool required();

/// True once anybody in this process has called `cuInit`.
bool initialised();

bool has_current_context();

std::shared_ptr<void> allocate(std::size_t size);
std::shared_ptr<void> allocate_from_pool(std::size_t size);
std::shared_ptr<void> allocate_pinned(std::size_t size);

/// These two block, and wait for no other stream.
void copy(void* dst, const void* src, std::size_t size);
void set(void* dst, std::uint8_t value, std::size_t size);

/// A stream that does not synchronise with the default one.
std::shared_ptr<void> make_stream();
void queue_set(void* stream, void* dst, std::uint8_t value, std::size_t size);
std::shared_ptr<void> record_event(void* stream);

/// Keeps a stream's later work from running. If a call blocks on that stream, the hold gives way after
/// some seconds and fails the test.
class Hold {
 public:
  explicit Hold(void* stream);
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold();

  void release();

 private:
  struct Gate;
  void* stream_;
  std::unique_ptr<Gate> gate_;
};

}  // namespace peerlane::test::gpu

/// Leaves the test, or its `SetUp`, unless there is a GPU.
#define REQUIRE_GPU()                                           \
  do {                                                          \
    if (const auto reason = ::peerlane::test::gpu::missing()) { \
      if (::peerlane::test::gpu::required()) FAIL() << *reason; \
      GTEST_SKIP() << *reason;                                  \
    }                                                           \
  } while (false)
