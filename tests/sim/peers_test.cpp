// Several GPUs. Each case runs in a new process, because cuInit chooses the machine for good.

#include <array>
#include <string>

#include "fixture.hpp"

namespace peerlane::sim {
namespace {

constexpr std::size_t size = 4096;

/// Uses `Driver`'s helpers on whichever GPU was selected last.
class Peers : public Driver {
 protected:
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  void TearDown() override {}

  static void start(const char* machine, const char* visible = nullptr) {
    setenv("PEERLANE_SIM_MACHINE", machine, 1);
    if (visible != nullptr) setenv("CUDA_VISIBLE_DEVICES", visible, 1);
    EXPECT_OK(cuInit(0));
  }

  CUcontext select(int gpu) {
    EXPECT_OK(cuDevicePrimaryCtxRetain(&context, gpu));
    EXPECT_OK(cuCtxSetCurrent(context));
    alignas(8) constexpr std::uint32_t image = 0xba55ed50;
    EXPECT_OK(cuModuleLoadData(&module, &image));
    EXPECT_OK(cuModuleGetFunction(&kernel, module, "peerlane_copy_160"));
    return context;
  }

  CUresult copy_by_kernel(CUdeviceptr dst, CUdeviceptr src) {
    EXPECT_OK(launch(contiguous_copy(dst, src, size)));
    return cuCtxSynchronize();
  }

  static int can_access(int gpu, int peer) {
    int can = -1;
    EXPECT_OK(cuDeviceCanAccessPeer(&can, gpu, peer));
    return can;
  }

  static CUmemAccessDesc grant_to(int gpu) {
    CUmemAccessDesc grant{};
    grant.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    grant.location.id = gpu;
    grant.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return grant;
  }

  const Bytes bytes = random_bytes(size);
};

TEST_F(Peers, VisibleDevicesRenumberByIndexOrUuidUpToABadEntry) {
  const auto body = [&] {
    start("cube_mesh", "5,GPU-510000,1,GPU-51,2");
    int count = 0;
    EXPECT_OK(cuDeviceGetCount(&count));
    EXPECT_EQ(count, 3);
    std::array<char, 16> bus{};
    EXPECT_OK(cuDeviceGetPCIBusId(bus.data(), bus.size(), 0));
    EXPECT_STREQ(bus.data(), "0051:6A:00.0");
    EXPECT_EQ(can_access(0, 1), 0);
    EXPECT_EQ(can_access(0, 2), 1);
    EXPECT_EQ(can_access(0, 0), 0);
    select(0);
    EXPECT_EQ(counters().contexts, 1U << 5);
  };
  EXPECT_IN_NEW_PROCESS(body, "^$");
}

TEST_F(Peers, AccessIsEnabledOnceAndForOneDirection) {
  const auto body = [&] {
    start("cube_mesh");
    auto* const unlinked = select(5);
    auto* const first = select(0);
    const CUdeviceptr on_first = upload(bytes);
    EXPECT_OK(cuCtxSynchronize());
    auto* const second = select(1);
    const CUdeviceptr on_second = allocate(size);
    EXPECT_EQ(cuCtxDisablePeerAccess(first), CUDA_ERROR_PEER_ACCESS_NOT_ENABLED);
    EXPECT_EQ(cuCtxEnablePeerAccess(second, 0), CUDA_ERROR_INVALID_CONTEXT);
    EXPECT_EQ(cuCtxEnablePeerAccess(first, 1), CUDA_ERROR_INVALID_VALUE);
    EXPECT_OK(cuCtxEnablePeerAccess(first, 0));
    EXPECT_EQ(cuCtxEnablePeerAccess(first, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    EXPECT_EQ(counters().peer_access[1], 1U);
    EXPECT_OK(copy_by_kernel(on_second, on_first));
    EXPECT_EQ(take_traffic().kernel_read[1][0], size);
    EXPECT_EQ(download(on_second, size), bytes);

    select(0);
    EXPECT_EQ(cuCtxEnablePeerAccess(unlinked, 0), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    EXPECT_EQ(copy_by_kernel(on_second, on_first), CUDA_ERROR_ILLEGAL_ADDRESS);
    select(1);
    EXPECT_OK(cuCtxDisablePeerAccess(first));
    EXPECT_EQ(copy_by_kernel(on_second, on_first), CUDA_ERROR_ILLEGAL_ADDRESS);
  };
  EXPECT_IN_NEW_PROCESS(body, "not given that access");
}

TEST_F(Peers, PoolsAndCuMemNeedGrantsOfTheirOwn) {
  const auto body = [&] {
    start("cube_mesh");
    auto* const owner = select(0);
    CUmemoryPool pool = nullptr;
    CUdeviceptr pooled = 0;
    EXPECT_OK(cuDeviceGetDefaultMemPool(&pool, 0));
    EXPECT_OK(cuMemAllocAsync(&pooled, size, nullptr));
    const CUdeviceptr mapped = map(create(CU_MEM_HANDLE_TYPE_NONE));
    for (const auto& [gpu, memory] : {std::pair{1, pooled}, std::pair{2, mapped}}) {
      select(gpu);
      EXPECT_OK(cuCtxEnablePeerAccess(owner, 0));
      EXPECT_EQ(cuMemcpyAsync(allocate(size), memory, size, nullptr), CUDA_ERROR_INVALID_VALUE);
      EXPECT_EQ(copy_by_kernel(allocate(size), memory), CUDA_ERROR_ILLEGAL_ADDRESS);
    }
    const CUmemAccessDesc linked = grant_to(3);
    const CUmemAccessDesc unlinked = grant_to(5);
    EXPECT_EQ(cuMemPoolSetAccess(pool, &unlinked, 1), CUDA_ERROR_INVALID_DEVICE);
    EXPECT_EQ(cuMemSetAccess(mapped, granule, &unlinked, 1), CUDA_ERROR_INVALID_DEVICE);
    EXPECT_OK(cuMemPoolSetAccess(pool, &linked, 1));
    EXPECT_OK(cuMemSetAccess(mapped, granule, &linked, 1));
    select(3);
    EXPECT_OK(copy_by_kernel(pooled, mapped));
  };
  EXPECT_IN_NEW_PROCESS(body, "not given that access");
}

TEST_F(Peers, StreamsEventsAndKernelsBelongToAContext) {
  const auto body = [&] {
    start("nvswitch");
    select(0);
    auto* const stream = new_stream();
    auto* const first_kernel = kernel;
    CUevent event = nullptr;
    EXPECT_OK(cuEventCreate(&event, 0));
    select(1);
    EXPECT_EQ(cuEventRecord(event, new_stream()), CUDA_ERROR_INVALID_HANDLE);
    EXPECT_OK(cuEventRecord(event, stream));
    EXPECT_OK(cuStreamWaitEvent(new_stream(), event, 0));
    kernel = first_kernel;
    EXPECT_EQ(launch(contiguous_copy(allocate(size), allocate(size), size)), CUDA_ERROR_INVALID_HANDLE);
  };
  EXPECT_IN_NEW_PROCESS(body, "^$");
}

TEST_F(Peers, CorruptionHidesWhileTheDriverStages) {
  const auto body = [&] {
    setenv("PEERLANE_SIM_FAULTS", "corrupt:0-1", 1);
    start("pcie");
    auto* const peer = select(1);
    const CUdeviceptr there = allocate(size);
    select(0);
    const CUdeviceptr here = upload(bytes);
    const auto landed = [&] {
      EXPECT_OK(cuCtxSynchronize());
      EXPECT_OK(cuCtxPushCurrent(peer));
      const bool same = download(there, size) == bytes;
      EXPECT_OK(cuCtxPopCurrent(nullptr));
      return same;
    };
    EXPECT_OK(cuMemcpyAsync(there, here, size, nullptr));
    EXPECT_TRUE(landed());
    EXPECT_EQ(take_traffic().staged_by_driver, size);

    EXPECT_OK(cuCtxEnablePeerAccess(peer, 0));
    EXPECT_OK(cuMemcpyAsync(there, here, size, nullptr));
    EXPECT_FALSE(landed());
    EXPECT_EQ(take_traffic().engine_written[0][1], size);
    EXPECT_OK(copy_by_kernel(there, here));
    EXPECT_FALSE(landed());

    set_faults("corrupt_reads:0>1");
    EXPECT_OK(copy_by_kernel(there, here));
    EXPECT_TRUE(landed());
    EXPECT_OK(copy_by_kernel(here, there));
    EXPECT_NE(download(here, size), bytes);
  };
  EXPECT_IN_NEW_PROCESS(body, "^$");
}

TEST_F(Peers, StalledWorkWaitsUntilThePairIsMended) {
  const auto body = [&] {
    start("pcie");
    set_faults("stall:0-1");
    auto* const peer = select(1);
    const CUdeviceptr there = upload(bytes);
    EXPECT_OK(cuCtxSynchronize());
    select(0);
    const CUdeviceptr here = allocate(size);
    EXPECT_OK(cuCtxEnablePeerAccess(peer, 0));
    EXPECT_OK(launch(contiguous_copy(here, there, size)));
    std::this_thread::sleep_for(moment);
    EXPECT_EQ(cuStreamQuery(nullptr), CUDA_ERROR_NOT_READY);
    set_faults("");
    EXPECT_EQ(download(here, size), bytes);
  };
  EXPECT_IN_NEW_PROCESS(body, "^$");
}

TEST_F(Peers, AMistypedSettingEndsTheProcess) {
  EXPECT_DEATH(start("nvswtich"), "PEERLANE_SIM_MACHINE cannot be");
  EXPECT_DEATH(set_faults("stall:0"), "PEERLANE_SIM_FAULTS cannot be");
}

}  // namespace
}  // namespace peerlane::sim
