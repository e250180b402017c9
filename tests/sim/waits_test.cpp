// Streams that wait for a value, and the deadlocks that they cause on a real GPU.

#include <future>

#include "fixture.hpp"

namespace peerlane::sim {
namespace {

class Waits : public Driver {
 protected:
  /// A new stream that stands at a wait for `word` to reach 1.
  static CUstream waiting_stream(std::uint64_t* word) {
    const auto before = counters().waiting_streams;
    const CUstream stream = new_stream();
    EXPECT_OK(cuStreamWaitValue64(stream, address_of(word), 1, CU_STREAM_WAIT_VALUE_GEQ));
    while (counters().waiting_streams == before) std::this_thread::yield();
    return stream;
  }

  void expect_blocked_by_a_wait(const std::function<void(CUstream waiting)>& action) {
    std::uint64_t* word = pinned_word();
    const CUstream stream = waiting_stream(word);
    auto done = std::async(std::launch::async, [&] {
      EXPECT_OK(cuCtxSetCurrent(context));
      action(stream);
    });
    EXPECT_EQ(done.wait_for(moment), std::future_status::timeout);
    std::atomic_ref(*word).store(1);
    done.get();
    EXPECT_OK(cuStreamSynchronize(stream));
  }
};

TEST_F(Waits, ComparisonWrapsAround) {
  std::uint64_t* word = pinned_word();
  *word = ~std::uint64_t{0};
  const CUstream stream = waiting_stream(word);
  EXPECT_EQ(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
  EXPECT_OK(cuStreamWriteValue64(new_stream(), address_of(word), 2, 0));
  EXPECT_OK(cuStreamSynchronize(stream));
  const std::uint64_t pageable = 0;
  EXPECT_EQ(cuStreamWaitValue64(stream, address_of(&pageable), 0, 0), CUDA_ERROR_INVALID_VALUE);
}

TEST_F(Waits, BlockFreeingAndLoading) {
  Bytes host(100);
  EXPECT_OK(cuMemHostRegister(host.data(), host.size(), 0));
  expect_blocked_by_a_wait([](CUstream) { EXPECT_OK(cuMemFree(allocate(1))); });
  expect_blocked_by_a_wait([](CUstream) { EXPECT_OK(cuMemFreeHost(pinned_word())); });
  expect_blocked_by_a_wait([&](CUstream) { EXPECT_OK(cuMemHostUnregister(host.data())); });
  expect_blocked_by_a_wait(
      [&](CUstream) { EXPECT_OK(cuModuleGetFunction(&kernel, module, "peerlane_copy_496")); });
  expect_blocked_by_a_wait([](CUstream) {
    sim::launch(
        new_stream(), [](DeviceMemory&) {}, "new");
  });
}

TEST_F(Waits, BlockTheCallerOnceTheQueueIsFull) {
  const CUdeviceptr device = allocate(1);
  expect_blocked_by_a_wait([&](CUstream waiting) {
    for (int i = 0; i < 1100; ++i) EXPECT_OK(cuMemsetD8Async(device, 0, 1, waiting));
  });
}

TEST_F(Waits, SixteenWithWorkBehindThemStopEveryOtherStream) {
  std::uint64_t* word = pinned_word();
  const CUdeviceptr device = allocate(1);
  const CUstream other = new_stream();
  for (int i = 0; i < 16; ++i) {
    EXPECT_OK(cuMemsetD8Async(device, 0, 1, other));
    EXPECT_OK(cuStreamSynchronize(other));
    EXPECT_OK(cuMemsetD8Async(allocate(1), 0, 1, waiting_stream(word)));
  }
  const CUstream late = new_stream();
  EXPECT_OK(cuMemsetD8Async(device, 0, 1, late));
  std::this_thread::sleep_for(moment);
  EXPECT_EQ(cuStreamQuery(late), CUDA_ERROR_NOT_READY);
  std::atomic_ref(*word).store(1);
  EXPECT_OK(cuCtxSynchronize());
}

TEST_F(Waits, AFlexibleKernelReadsItsOrderWhenItRuns) {
  using namespace copier::kernel;
  const Bytes bytes = random_bytes(1000);
  const CUdeviceptr buffer = upload(Bytes(300, 0));
  const CUdeviceptr source = upload(bytes);
  Order* order = nullptr;
  EXPECT_OK(cuMemHostAlloc(reinterpret_cast<void**>(&order), sizeof(Order), 0));
  EXPECT_OK(cuModuleGetFunction(&kernel, module, "peerlane_flexible_64"));
  FlexibleLaunch<64> argument{
      address_of(order), 0, {{{0, buffer_side, 0}, {0, 0, 0}, 0, max_piece_shift}, {1, 0, 1000, source, 0}}};
  void* parameter = &argument;

  std::uint64_t* word = pinned_word();
  const CUstream stream = waiting_stream(word);
  EXPECT_OK(cuLaunchKernel(kernel, 2, 1, 1, 64, 1, 1, 0, stream, &parameter, nullptr));
  *order = {buffer, 100, 300};
  std::atomic_ref(*word).store(1);
  EXPECT_OK(cuStreamSynchronize(stream));
  EXPECT_EQ(download(buffer, 300), Bytes(&bytes[100], &bytes[400]));
}

TEST_F(Waits, AUsersKernelSeesOnlyItsAllocation) {
  const CUdeviceptr device = upload({1, 2});
  sim::launch(nullptr,
              [=](DeviceMemory& memory) { *memory.writable(device, 1) = *memory.readable(device + 1, 1); });
  EXPECT_EQ(download(device, 2), Bytes(2, 2));
  const auto overrun = [&] {
    sim::launch(nullptr, [=](DeviceMemory& memory) { memory.readable(device, 3); });
    EXPECT_EQ(cuStreamSynchronize(nullptr), CUDA_ERROR_ILLEGAL_ADDRESS);
  };
  EXPECT_IN_NEW_PROCESS(overrun, "allocation ends");
}

}  // namespace
}  // namespace peerlane::sim
