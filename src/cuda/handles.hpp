#pragma once

#include <memory>

#include "cuda/driver.hpp"

namespace peerlane::cuda {

// Destruction ignores errors, since the driver may have shut down first.
struct Destroy {
  void operator()(StreamHandle stream) const { driver().cuStreamDestroy_v2(stream); }
  void operator()(EventHandle event) const { driver().cuEventDestroy_v2(event); }
};

using Stream = std::unique_ptr<OpaqueStream, Destroy>;
using Event = std::unique_ptr<OpaqueEvent, Destroy>;

// These act on the current context.

/// Of high priority, and not ordered with the default stream.
inline Stream make_stream() {
  constexpr unsigned non_blocking = 1;
  int lowest = 0;
  int highest = 0;
  StreamHandle stream = nullptr;
  check(driver().cuCtxGetStreamPriorityRange(&lowest, &highest), "reading stream priorities");
  check(driver().cuStreamCreateWithPriority(&stream, non_blocking, highest), "creating a stream");
  return Stream(stream);
}

inline Event record_event(StreamHandle stream) {
  constexpr unsigned disable_timing = 2;
  EventHandle handle = nullptr;
  check(driver().cuEventCreate(&handle, disable_timing), "creating an event");
  Event event(handle);
  check(driver().cuEventRecord(handle, stream), "recording an event");
  return event;
}

/// Host memory that every GPU reaches at the same address. It is for pools that last as long as the process,
/// because freeing it would wait for the whole GPU.
inline std::byte* allocate_pinned_forever(std::size_t size) {
  constexpr unsigned portable_and_mapped = 3;
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, size, portable_and_mapped), "allocating pinned memory");
  return static_cast<std::byte*>(memory);
}

}  // namespace peerlane::cuda
