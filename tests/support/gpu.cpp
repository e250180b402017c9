#include "support/gpu.hpp"

#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "peerlane/device.hpp"
#include "support/gpu_calls.hpp"

namespace peerlane::test::gpu {
namespace {

void* side_stream() {
  // Never destroyed, since the driver may shut down before static objects do.
  static std::array<std::shared_ptr<void>*, Select::most_gpus> streams;
  static std::array<std::once_flag, Select::most_gpus> made;
  const int gpu = Select::current();
  std::call_once(made.at(gpu), [&] { streams.at(gpu) = new std::shared_ptr<void>(make_stream()); });
  return streams.at(gpu)->get();
}

void synchronize(void* stream) { call_in_context("cuStreamSynchronize", stream); }

}  // namespace

std::optional<std::string> missing() {
  if (gpu_count() == 0) return "no GPU: there is no CUDA driver or device, or the build had no nvcc";
  primary_context();
  return std::nullopt;
}

bool required() {
  const char* value = std::getenv("PEERLANE_TEST_REQUIRE_GPU");
  return value != nullptr && std::string_view(value) == "1";
}

bool initialised() {
  int count = 0;
  return symbol("cuDeviceGetCount") != nullptr && try_call("cuDeviceGetCount", &count) == 0;
}

bool has_current_context() {
  void* context = nullptr;
  call("cuCtxGetCurrent", &context);
  return context != nullptr;
}

std::shared_ptr<void> allocate(std::size_t size) { return owned("cuMemAlloc_v2", "cuMemFree_v2", size); }

std::shared_ptr<void> allocate_from_pool(std::size_t size) {
  void* data = nullptr;
  call_in_context("cuMemAllocAsync", &data, size, side_stream());
  synchronize(side_stream());
  return {data, [gpu = Select::current()](void* made) {
            const Select select(gpu);
            call_in_context("cuMemFreeAsync", made, side_stream());
          }};
}

std::shared_ptr<void> allocate_pinned(std::size_t size) {
  return owned("cuMemHostAlloc", "cuMemFreeHost", size, 0U);
}

void copy(void* dst, const void* src, std::size_t size) {
  call_in_context("cuMemcpyAsync", dst, src, size, side_stream());
  synchronize(side_stream());
}

void set(void* dst, std::uint8_t value, std::size_t size) {
  queue_set(side_stream(), dst, value, size);
  synchronize(side_stream());
}

std::shared_ptr<void> make_stream() {
  constexpr unsigned non_blocking = 1;
  return owned("cuStreamCreate", "cuStreamDestroy_v2", non_blocking);
}

void queue_set(void* stream, void* dst, std::uint8_t value, std::size_t size) {
  call_in_context("cuMemsetD8Async", dst, value, size, stream);
}

std::shared_ptr<void> record_event(void* stream) {
  constexpr unsigned without_timing = 2;
  auto event = owned("cuEventCreate", "cuEventDestroy_v2", without_timing);
  call_in_context("cuEventRecord", event.get(), stream);
  return event;
}

struct Hold::Gate {
  static void wait(void* self) {
    auto& gate = *static_cast<Gate*>(self);
    std::unique_lock lock(gate.mutex);
    gate.gave_way = !gate.opened.wait_for(lock, std::chrono::seconds(5), [&] { return gate.open; });
  }

  std::mutex mutex;
  std::condition_variable opened;
  bool open = false;
  bool gave_way = false;
};

Hold::Hold(void* stream) : stream_(stream), gate_(std::make_unique<Gate>()) {
  call_in_context("cuLaunchHostFunc", stream, &Gate::wait, gate_.get());
}

Hold::~Hold() {
  release();
  synchronize(stream_);
  const std::scoped_lock lock(gate_->mutex);
  EXPECT_FALSE(gate_->gave_way) << "a call blocked on the held stream";
}

void Hold::release() {
  const std::scoped_lock lock(gate_->mutex);
  gate_->open = true;
  gate_->opened.notify_all();
}

}  // namespace peerlane::test::gpu
