// The simulated verbs together with the simulated driver.

#include <cuda.h>

#include "descriptor.hpp"
#include "fixture.hpp"

// The second step lets cuda.h turn the name into that of its current version.
#define DRIVER_SYMBOL(name) reinterpret_cast<decltype(&::name)>(peerlane::sim::find_hook(#name))
#define DRIVER(name) DRIVER_SYMBOL(name)

namespace peerlane::sim::verbs {
namespace {

constexpr std::size_t granule = std::size_t{2} << 20;

class GpuDirect : public SimulatedVerbs {
 protected:
  void SetUp() override {
    if (!sim::present()) GTEST_SKIP() << "this needs the simulated driver";
    SimulatedVerbs::SetUp();
    if (IsSkipped()) return;
    ASSERT_EQ(DRIVER(cuInit)(0), CUDA_SUCCESS);
    ASSERT_EQ(DRIVER(cuDevicePrimaryCtxRetain)(&context, 0), CUDA_SUCCESS);
    ASSERT_EQ(DRIVER(cuCtxSetCurrent)(context), CUDA_SUCCESS);
    ASSERT_EQ(DRIVER(cuMemAlloc)(&memory, buffer_bytes), CUDA_SUCCESS);
    connect();
  }

  void TearDown() override {
    SimulatedVerbs::TearDown();
    if (context == nullptr) return;
    set_gpudirect("dmabuf");
    set_rdma_ordering("none");
    EXPECT_EQ(DRIVER(cuDevicePrimaryCtxRelease)(0), CUDA_SUCCESS);
  }

  /// Registers `memory` with b, or gives null.
  [[nodiscard]] Owned<ibv_mr> by_dmabuf() const {
    const std::size_t offset = memory % 4096;
    const std::size_t size = (offset + buffer_bytes + 4095) / 4096 * 4096;
    int fd = -1;
    DRIVER(cuMemGetHandleForAddressRange)(&fd, memory - offset, size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    const Descriptor file(fd);
    return {VERB(ibv_reg_dmabuf_mr)(b->domain.get(), offset, buffer_bytes, memory, fd, all_access),
            VERB(ibv_dereg_mr)};
  }

  [[nodiscard]] Owned<ibv_mr> by_address() const {
    return b->enrol(reinterpret_cast<void*>(memory), buffer_bytes);
  }

  void move(ibv_wr_opcode opcode, const Owned<ibv_mr>& region) {
    ASSERT_NE(region, nullptr);
    a->far.address = memory;
    a->far.key = region->rkey;
    EXPECT_EQ(a->run(a->request(opcode, buffer_bytes)), IBV_WC_SUCCESS);
  }

  [[nodiscard]] bool gpu_sees_the_write() const {
    Bytes bytes(buffer_bytes);
    EXPECT_EQ(DRIVER(cuMemcpyDtoH)(bytes.data(), memory, bytes.size()), CUDA_SUCCESS);
    return bytes == random_bytes(buffer_bytes, 0);
  }

  static void flush() {
    EXPECT_EQ(DRIVER(cuFlushGPUDirectRDMAWrites)(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                                 CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER),
              CUDA_SUCCESS);
  }

  /// Points `memory` across the border of two new cuMem chunks.
  void use_chunks(bool rdma_capable) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.allocFlags.gpuDirectRDMACapable = rdma_capable ? 1 : 0;
    ASSERT_EQ(DRIVER(cuMemAddressReserve)(&memory, 2 * granule, 0, 0, 0), CUDA_SUCCESS);
    for (const CUdeviceptr chunk : {memory, memory + granule}) {
      CUmemGenericAllocationHandle handle = 0;
      ASSERT_EQ(DRIVER(cuMemCreate)(&handle, granule, &properties, 0), CUDA_SUCCESS);
      ASSERT_EQ(DRIVER(cuMemMap)(chunk, granule, 0, handle, 0), CUDA_SUCCESS);
    }
    const CUmemAccessDesc grant{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    ASSERT_EQ(DRIVER(cuMemSetAccess)(memory, 2 * granule, &grant, 1), CUDA_SUCCESS);
    memory += granule - 100'001;
  }

  CUcontext context = nullptr;
  CUdeviceptr memory = 0;
};

TEST_F(GpuDirect, OnlyTheNicSeesAWriteBeforeTheFlush) {
  const auto region = by_dmabuf();
  move(IBV_WR_RDMA_WRITE, region);
  EXPECT_FALSE(gpu_sees_the_write());
  move(IBV_WR_RDMA_READ, region);
  EXPECT_TRUE(a->buffer == random_bytes(buffer_bytes, 0));

  const std::uint64_t flushes = sim::counters().rdma_flushes;
  flush();
  EXPECT_TRUE(gpu_sees_the_write());
  EXPECT_EQ(sim::counters().rdma_flushes, flushes + 1);
  const Counters counters = take_counters("sim1");
  EXPECT_EQ(counters.bytes_to_gpu, buffer_bytes);
  EXPECT_EQ(counters.bytes_from_gpu, buffer_bytes);
}

TEST_F(GpuDirect, NoWriteOutlivesItsQueuePair) {
  const auto region = by_dmabuf();
  move(IBV_WR_RDMA_WRITE, region);
  b->queue_pair.reset();
  EXPECT_TRUE(gpu_sees_the_write());
}

TEST_F(GpuDirect, OwnerOrderingNeedsNoFlush) {
  set_gpudirect("peermem");
  set_rdma_ordering("owner");
  const auto region = by_address();
  move(IBV_WR_RDMA_WRITE, region);
  EXPECT_TRUE(gpu_sees_the_write());
}

TEST_F(GpuDirect, EachModeRefusesWhatItLacks) {
  for (const char* mode : {"dmabuf", "none", "unsupported"}) {
    set_gpudirect(mode);
    EXPECT_EQ(by_address(), nullptr) << mode;
    EXPECT_EQ(errno, EFAULT);
  }
  for (const char* mode : {"peermem", "none", "unsupported"}) {
    set_gpudirect(mode);
    EXPECT_EQ(by_dmabuf(), nullptr) << mode;
    EXPECT_EQ(errno, EOPNOTSUPP);
  }
}

TEST_F(GpuDirect, CorruptionShowsOnlyInTheBytes) {
  set_gpudirect("corrupt");
  move(IBV_WR_RDMA_WRITE, by_dmabuf());
  flush();
  EXPECT_FALSE(gpu_sees_the_write());
}

TEST_F(GpuDirect, TakesOnlyMemoryThatWasMadeForIt) {
  ASSERT_EQ(DRIVER(cuMemAllocAsync)(&memory, buffer_bytes, nullptr), CUDA_SUCCESS);
  EXPECT_EQ(by_dmabuf(), nullptr);
  use_chunks(false);
  EXPECT_EQ(by_dmabuf(), nullptr);
  use_chunks(true);
  move(IBV_WR_RDMA_WRITE, by_dmabuf());
  EXPECT_TRUE(gpu_sees_the_write());
}

}  // namespace
}  // namespace peerlane::sim::verbs
