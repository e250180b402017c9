// Whether a NIC reaches GPU memory itself. Verdicts last as long as a process, so each test has new ones.

#include "network/nics.hpp"
#include "sim/hooks.hpp"
#include "support/machines.hpp"

namespace peerlane::test {
namespace {

class GpuRdma : public RdmaTest {
 protected:
  /// Copies both ways, one-sided and packed, and hands each transfer to `check` with what the NIC has done.
  static void copy_every_way(const std::function<void(const Transfer&, const nics::Counters&)>& check,
                             Memory memory = Memory::gpu) {
    Pair pair(bytes, by_rdma(), memory);
    for (const bool is_packed : {false, true}) {
      if (is_packed) pair.use_short_runs();
      for (const Direction direction : directions) {
        const Transfer transfer = pair.start(direction);
        ASSERT_TRUE(pair.arrives(transfer));
        EXPECT_EQ(transfer.lane(), Lane::rdma);
        check(transfer, nics::take_counters("sim0"));
      }
    }
  }

  static void expect_direct(const Transfer& transfer, const nics::Counters& nic) {
    EXPECT_GE(nic.bytes_to_gpu + nic.bytes_from_gpu, bytes);
    EXPECT_FALSE(transfer.route().fallback || mentions(transfer.route(), "not by GPUDirect"))
        << to_string(transfer.route());
  }

  static auto expect_staged(const char* cause, bool is_fallback) {
    return [=](const Transfer& transfer, const nics::Counters&) {
      EXPECT_TRUE(mentions(transfer.route(), "staged through pinned memory") &&
                  mentions(transfer.route(), cause))
          << to_string(transfer.route());
      EXPECT_EQ(transfer.route().fallback, is_fallback);
    };
  }

  static Machines with_gpudirect(const char* mode) { return {.both = {{"PEERLANE_SIM_GPUDIRECT", mode}}}; }

  static constexpr std::int64_t bytes = 6 * mib;
};

TEST_F(GpuRdma, TakesDmaBufAndFlushesWhatItReceives) {
  run_on(with_gpudirect("dmabuf"), [] {
    copy_every_way(expect_direct);
    copy_every_way(expect_direct, Memory::gpu_allocated);
    EXPECT_GT(sim::counters().rdma_flushes, 0);
  });
}

TEST_F(GpuRdma, TakesPeerMemoryWhereThereIsNoDmaBuf) {
  run_on(with_gpudirect("peermem"), [] { copy_every_way(expect_direct); });
}

TEST_F(GpuRdma, DoesNotFlushAGpuThatNeedsNone) {
  run_on({.both = {{"PEERLANE_SIM_RDMA_ORDERING", "owner"}}}, [] {
    copy_every_way(expect_direct);
    EXPECT_EQ(sim::counters().rdma_flushes, 0);
  });
}

TEST_F(GpuRdma, MemoryThatCannotBeRegisteredIsPackedOnTheGpu) {
  run_on(with_gpudirect("dmabuf"), [] { copy_every_way(expect_direct, Memory::gpu_pool); });
}

TEST_F(GpuRdma, AMissingModuleIsNamedAndIsAnErrorIfStrict) {
  run_on(with_gpudirect("none"), [] {
    const CapturedLog log;
    copy_every_way(expect_staged("modprobe nvidia-peermem", true));
    EXPECT_EQ(log.count("path, not by GPUDirect"), 1) << log.text();
    Options options = by_rdma();
    options.strict = true;
    Pair pair(bytes, options, Memory::gpu);
    const Bytes before = pair.far.read();
    EXPECT_TRUE(fails_with<Unsupported>(pair.start(Direction::put)));
    EXPECT_TRUE(same_bytes(pair.far.read(), before));
  });
}

TEST_F(GpuRdma, AGpuWithoutItIsStagedAndThatIsNoFallback) {
  run_on(with_gpudirect("unsupported"),
         [] { copy_every_way(expect_staged("has no GPUDirect RDMA", false)); });
}

TEST_F(GpuRdma, ANicThatGarblesIsFoundOutByOneTrial) {
  run_on(with_gpudirect("corrupt"), [] {
    std::uint64_t to_gpu = 0;
    copy_every_way([&](const Transfer& transfer, const nics::Counters& nic) {
      expect_staged("garbles", true)(transfer, nic);
      to_gpu += nic.bytes_to_gpu;
    });
    EXPECT_EQ(to_gpu, 64 * kib);
  });
}

}  // namespace
}  // namespace peerlane::test
