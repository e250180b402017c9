// Stream memory operations: writing a word, and waiting for one.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <thread>

#include "machine.hpp"

using namespace peerlane::sim;

namespace {

using Value = cuuint64_t;

void require_word(Address address) {
  require(address % sizeof(Value) == 0 && !machine().memory.covering({address, sizeof(Value)}).empty());
}

std::atomic_ref<Value> word_at(const Window& window, Address address) {
  return std::atomic_ref(*reinterpret_cast<Value*>(window.at(address)));
}

bool satisfies(Value found, Value wanted, unsigned comparison) {
  switch (comparison) {
    case CU_STREAM_WAIT_VALUE_GEQ:
      return static_cast<std::int64_t>(found - wanted) >= 0;
    case CU_STREAM_WAIT_VALUE_EQ:
      return found == wanted;
    case CU_STREAM_WAIT_VALUE_AND:
      return (found & wanted) != 0;
    default:
      return ~(found | wanted) != 0;
  }
}

// Polls, since the writer may be any CPU store of any process. A value that passes quickly can be missed,
// as on a GPU.
void wait_for_value(const Gpu& gpu, Address address, Value wanted, unsigned comparison) {
  using namespace std::chrono_literals;
  for (auto pause = 10us;; pause = std::min(pause + pause / 8, 2000us)) {
    const Window window = gpu.translate(address, sizeof(Value), Access::read);
    if (satisfies(word_at(window, address).load(std::memory_order_acquire), wanted, comparison)) return;
    std::this_thread::sleep_for(pause);
    const std::scoped_lock locked(machine().lock);
    gpu.require_healthy();
  }
}

}  // namespace

extern "C" {

CUresult cuStreamWriteValue64_v2(CUstream handle, CUdeviceptr address, Value value, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    require(flags <= CU_STREAM_WRITE_VALUE_NO_MEMORY_BARRIER);
    require_word(address);
    const auto stream = machine().stream(handle);
    stream->enqueue([&gpu = stream->gpu(), address, value] {
      const Window window = gpu.translate(address, sizeof(value), Access::write);
      word_at(window, address).store(value, std::memory_order_release);
    });
  });
}

CUresult cuStreamWaitValue64_v2(CUstream handle, CUdeviceptr address, Value value, unsigned flags) {
  return call(__func__, Needs::context, [&] {
    require((flags & CU_STREAM_WAIT_VALUE_FLUSH) == 0, CUDA_ERROR_NOT_SUPPORTED);
    require(flags <= CU_STREAM_WAIT_VALUE_NOR);
    require_word(address);
    const auto stream = machine().stream(handle);
    const auto wait = [&gpu = stream->gpu(), address, value, flags] {
      wait_for_value(gpu, address, value, flags);
    };
    stream->enqueue(Operation{.work = wait, .waits_for_value = true});
  });
}

}  // extern "C"
