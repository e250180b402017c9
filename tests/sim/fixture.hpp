#pragma once

// What the simulated driver's own tests share. They use it as any CUDA program would.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <random>
#include <thread>
#include <vector>

#include "api.hpp"
#include "copier/kernel_body.hpp"
#include "hooks.hpp"

#define EXPECT_OK(call) EXPECT_EQ((call), CUDA_SUCCESS)

/// Runs `body` in a new process, which repeats the test up to here. Its stderr must match `pattern`.
#define EXPECT_IN_NEW_PROCESS(body, pattern) \
  EXPECT_EXIT(peerlane::sim::run_and_exit(body), testing::ExitedWithCode(0), pattern)

namespace peerlane::sim {

using Bytes = std::vector<unsigned char>;

constexpr std::size_t granule = std::size_t{2} << 20;
/// How long something that must not happen is given the chance to.
constexpr std::chrono::milliseconds moment{30};

[[noreturn]] inline void run_and_exit(const std::function<void()>& body) {
  body();
  // GoogleTest prints nothing in such a process, but shows its stderr if it fails.
  const auto& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
  for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
  std::exit(result.Failed() ? 1 : 0);
}

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

inline Bytes random_bytes(std::size_t size) {
  Bytes bytes(size);
  std::ranges::generate(bytes, std::minstd_rand(size));
  return bytes;
}

/// Holds a stream from now until `release`.
class Hold {
 public:
  explicit Hold(CUstream stream) : stream_(stream) {
    const auto wait = [](void* released) { static_cast<std::atomic<bool>*>(released)->wait(false); };
    EXPECT_OK(cuLaunchHostFunc(stream, wait, &released_));
  }
  ~Hold() {
    release();
    cuStreamSynchronize(stream_);
  }

  void release() {
    released_ = true;
    released_.notify_all();
  }

 private:
  CUstream stream_;
  std::atomic<bool> released_ = false;
};

/// A fresh primary context, whose release frees whatever the test made.
class Driver : public testing::Test {
 protected:
  using Launch = copier::kernel::Launch<160>;

  void SetUp() override {
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    ASSERT_EQ(cuInit(0), CUDA_SUCCESS);
    EXPECT_OK(cuDevicePrimaryCtxRetain(&context, 0));
    EXPECT_OK(cuCtxSetCurrent(context));
    alignas(8) constexpr std::uint32_t image = 0xba55ed50;
    EXPECT_OK(cuModuleLoadData(&module, &image));
    EXPECT_OK(cuModuleGetFunction(&kernel, module, "peerlane_copy_160"));
  }

  void TearDown() override {
    fail("");
    EXPECT_OK(cuDevicePrimaryCtxRelease(0));
  }

  static CUdeviceptr allocate(std::size_t size) {
    CUdeviceptr address = 0;
    EXPECT_OK(cuMemAlloc(&address, size));
    return address;
  }

  static CUdeviceptr upload(const Bytes& bytes) {
    const CUdeviceptr address = allocate(bytes.size());
    EXPECT_OK(cuMemcpyHtoD(address, bytes.data(), bytes.size()));
    return address;
  }

  static Bytes download(CUdeviceptr address, std::size_t size) {
    Bytes bytes(size);
    EXPECT_OK(cuMemcpyDtoH(bytes.data(), address, size));
    return bytes;
  }

  static std::uint64_t* pinned_word() {
    void* word = nullptr;
    EXPECT_OK(cuMemHostAlloc(&word, sizeof(std::uint64_t), 0));
    return new (word) std::uint64_t{0};
  }

  static CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    EXPECT_OK(cuStreamCreate(&stream, flags));
    return stream;
  }

  static CUmemGenericAllocationHandle create(CUmemAllocationHandleType shared_by) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = shared_by;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    CUmemGenericAllocationHandle handle = 0;
    EXPECT_EQ(cuMemCreate(&handle, granule / 2, &properties, 0), CUDA_ERROR_INVALID_VALUE);
    EXPECT_OK(cuMemCreate(&handle, granule, &properties, 0));
    return handle;
  }

  static CUdeviceptr map(CUmemGenericAllocationHandle handle,
                         CUmemAccess_flags access = CU_MEM_ACCESS_FLAGS_PROT_READWRITE) {
    CUdeviceptr address = 0;
    EXPECT_OK(cuMemAddressReserve(&address, granule, 0, 0, 0));
    EXPECT_OK(cuMemMap(address, granule, 0, handle, 0));
    CUmemAccessDesc grant{};
    grant.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    grant.flags = access;
    if (access != CU_MEM_ACCESS_FLAGS_PROT_NONE) {
      EXPECT_OK(cuMemSetAccess(address, granule, &grant, 1));
    }
    return address;
  }

  /// Each side's program is one part without a pattern.
  static Launch contiguous_copy(CUdeviceptr dst, CUdeviceptr src, std::size_t size) {
    return {{{0, 0, 0}, {0, 5, 0}, size, copier::kernel::max_piece_shift},
            {1, 0, size, dst, 0, 1, 0, size, src, 0}};
  }

  CUresult launch(Launch argument, unsigned blocks = 3, unsigned threads = 64) const {
    void* parameter = &argument;
    return cuLaunchKernel(kernel, blocks, 1, 1, threads, 1, 1, 0, nullptr, &parameter, nullptr);
  }

  CUcontext context = nullptr;
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
};

}  // namespace peerlane::sim
