// How ends pair up, close, and outlive their peers.

#include "channels/ends.hpp"
#include "sim/hooks.hpp"

namespace peerlane::test {
namespace {

/// So long that a close which waits for it is stopped as a hang.
const Options patient{.peer_timeout = 1000s};

class ChannelLifetime : public PairedTest {};

TEST_P(ChannelLifetime, ClosingEitherEndMakesWaitsGiveUp) {
  Ends ends(GetParam(), patient);
  ends.near.arena.set(0);
  for (const Call::Kind kind : {Call::wait, Call::wait_word}) {
    ends.make();
    ends.launch({.calls = {{kind}}, .caller = Caller::held_thread});
    ends.close_far();
    EXPECT_EQ(ends.finish(), 0);
    EXPECT_TRUE(reports<Revoked>(ends.channel(), {"far end", "closed"}));

    ends.make();
    ends.launch({.calls = {{kind}}, .caller = Caller::held_thread});
    ends.channel().close();
    EXPECT_EQ(ends.finish(), 0);
    EXPECT_TRUE(reports<Cancelled>(ends.channel(), {"closed"}));
    EXPECT_TRUE(throws<Error>([&] { ends.channel().device_handle(); }, {"closed"}));
  }
}

TEST_P(ChannelLifetime, WhatWasAskedForBeforeClosingArrives) {
  constexpr unsigned rounds = 50;
  Ends ends(GetParam(), patient);
  ends.make();
  ends.launch_far({{{.kind = Call::wait, .value = rounds}, {.kind = Call::wait, .value = rounds + 1}}});
  const Call put{Call::put, 5, 7, 9000};
  EXPECT_EQ(ends.run({.calls = {put, {Call::signal}}, .rounds = rounds}), 2 * rounds);
  ends.channel().close();
  EXPECT_EQ(ends.finish_far(), 1);
  ends.expect(put);
  EXPECT_TRUE(ends.matches_models());
  EXPECT_FALSE(ends.channel().error());
}

TEST_P(ChannelLifetime, NoPutLandsOnceTheOwnerHasClosedItsRegion) {
  for (const Caller caller : {Caller::thread, Caller::block}) {
    Ends ends(GetParam(), patient);
    ends.make();
    ends.launch({.calls = {{Call::wait_signal}, {Call::put, 0, 0, 4096}, {Call::flush}}, .caller = caller});
    ends.far.call([](Site& site) { End::of(site).slab.close(); });
    ends.end().signal.post();
    EXPECT_LT(ends.finish(), 3);
    EXPECT_TRUE(reports<Revoked>(ends.channel(), {"far end"}));
    EXPECT_TRUE(ends.matches_models());
  }
}

TEST_P(ChannelLifetime, EitherContextClosesWithTheChannelOpen) {
  for (const bool near_closes : {true, false}) {
    Ends ends(GetParam(), patient);
    ends.make();
    ends.launch({{{Call::wait}}});
    ends.launch_far({{{Call::wait}}});
    near_closes ? ends.near.context.close() : ends.far.call([](Site& site) { site.context.close(); });
    EXPECT_EQ(ends.finish(), 0);
    EXPECT_EQ(ends.finish_far(), 0);
  }
}

INSTANTIATE_WIRED(Gpu, ChannelLifetime, pairings());

class ChannelLoss : public PairedTest {};

TEST_P(ChannelLoss, AWaitGivesUpWhenThePeerIsKilled) {
  Ends ends(GetParam(), patient);
  ends.make();
  ends.launch({.calls = {{Call::wait}}, .caller = Caller::block, .threads = Kernel::many_threads()});
  ends.far.process().kill();
  EXPECT_EQ(ends.finish(), 0);
  EXPECT_TRUE(reports<PeerLost>(ends.channel()));
  ends.channel().close();
}

TEST_P(ChannelLoss, AKernelThatOnlyPutsIsStoppedWhenThePeerFreezes) {
  Ends ends(GetParam(), {.peer_timeout = 2s});
  ends.make();
  ends.far.process().freeze();
  ends.launch({.calls = {{Call::put, 0, 0, 64}}, .rounds = ~0U});
  EXPECT_LT(ends.finish(), ~0U);
  EXPECT_TRUE(ends.channel().error());
  ends.far.process().thaw();
}

INSTANTIATE_WIRED(Gpu, ChannelLoss,
                  std::vector<Pairing>{{{Path::cuda_ipc, Memory::gpu, Memory::gpu_allocated}},
                                       {{Path::network, Memory::gpu, Memory::gpu}}});

class GpuChannel : public GpuTest {};

TEST_F(GpuChannel, AHeldChannelKeepsTheFarMemory) {
  Ends ends(in_one_process);
  ends.make();
  const Call put{Call::put, 0, 0, 64};
  ends.launch({.calls = {{Call::wait_signal}, put}, .caller = Caller::held_thread});
  const Region& far_slab = End::of(ends.far.site()).slab;
  EXPECT_TRUE(throws<StillInUse>([&] { ends.channel().close(moment); }, {"kernel"}));
  EXPECT_TRUE(throws<StillInUse>([&] { far_slab.close(moment); }));
  ends.end().signal.post();
  EXPECT_EQ(ends.finish(), 2);
  ends.channel().close(patience);
  far_slab.close(patience);
  ends.expect(put);
  EXPECT_TRUE(ends.matches_models());
}

TEST_F(GpuChannel, MemoryOfSeveralChunksIsReachedDirectly) {
  Ends ends({{Path::cuda_ipc, Memory::gpu, Memory::gpu_chunks}}, patient);
  ends.make();
  EXPECT_NE(ends.channel().device_handle().far, nullptr) << to_string(ends.channel().route());
  // A simulated kernel cannot take one pointer to several mappings.
  if (sim::present()) return;
  const Call put{Call::put, Ends::far_bytes - Ends::near_bytes, 0, Ends::near_bytes};
  EXPECT_EQ(ends.run({{put}}), 1);
  ends.expect(put);
  EXPECT_TRUE(ends.matches_models());
}

TEST_F(GpuChannel, TheHandleWaitsForAnEndOfItsTag) {
  Ends ends(in_one_process);
  ends.make_near(7);
  ends.make_far(8);
  EXPECT_TRUE(throws<Timeout>([&] { ends.channel().device_handle(0s); }, {"channel 7"}));
  EXPECT_TRUE(throws<Timeout>([&] { ends.channel().route(moment); }));
  EXPECT_FALSE(ends.channel().error());
  ends.make_far(7);
  EXPECT_TRUE(eventually_stops_throwing<Timeout>([&] { ends.channel().device_handle(0s); }));
}

TEST_F(GpuChannel, EndsOfOneTagPairUpInOrderEvenIfOneWasClosed) {
  Ends ends(in_one_process);
  const End& near = ends.end();
  const End& far = End::of(ends.far.site());
  std::vector<Channel> near_ends;
  std::vector<Channel> far_ends;
  for (const int bytes : {8, 16, 24}) near_ends.push_back(near.peer.channel(near.slab.slice(0, 0, bytes)));
  near_ends[1].close();
  for (const int bytes : {32, 40, 48}) far_ends.push_back(far.peer.channel(far.slab.slice(0, 0, bytes)));

  EXPECT_EQ(near_ends[0].device_handle(patience).far_bytes, 32);
  EXPECT_TRUE(throws<Revoked>([&] { far_ends[1].device_handle(patience); }, {"far end", "closed"}));
  EXPECT_EQ(near_ends[2].device_handle(patience).far_bytes, 48);
  EXPECT_EQ(far_ends[2].device_handle(patience).far_bytes, 24);
}

TEST_F(GpuChannel, TheHandleFailsIfThePeerGoesFirst) {
  Ends ends(in_one_process);
  ends.make_near();
  ends.far.site().context.close();
  EXPECT_TRUE(throws<PeerLost>([&] { ends.channel().device_handle(patience); }));
  EXPECT_TRUE(reports<PeerLost>(ends.channel()));
}

TEST_F(GpuChannel, AStrictContextRefusesAFallbackAndBothEndsHearOfIt) {
  if (!sim::present()) GTEST_SKIP() << "only the simulated driver fails on request";
  Ends ends(in_two_processes, {.strict = true});
  sim::fail("cuIpcOpenMemHandle_v2");
  ends.make_near();
  ends.make_far();
  EXPECT_TRUE(throws<Unsupported>([&] { ends.channel().device_handle(patience); }, {"strict"}));
  sim::fail("");
  EXPECT_TRUE(throws<std::runtime_error>(
      [&] { ends.far.call([](Site& site) { End::of(site).channel->device_handle(patience); }); },
      {"strict"}));
}

TEST_F(GpuChannel, BadArgumentsAreRefusedAndTakeNoTurn) {
  Ends ends(in_one_process);
  Context& context = ends.near.context;
  const End& end = ends.end();
  const auto refuses = [&](const View& memory, const std::string& words, std::int64_t tag = 0) {
    return throws<std::invalid_argument>([&] { end.peer.channel(memory, {.tag = tag}); }, {words});
  };
  const Region& far_slab = End::of(ends.far.site()).slab;
  Tensor read_only = end.slab.tensor();
  read_only.read_only = true;

  EXPECT_TRUE(refuses(end.slab, "tag", -1));
  EXPECT_TRUE(refuses(end.slab, "tag", std::numeric_limits<std::int64_t>::max()));
  EXPECT_TRUE(refuses(end.slab.slice(0, 0, 64, 2), "contiguous"));
  EXPECT_TRUE(refuses(end.slab.slice(0, 4, 64), "multiple of 8"));
  EXPECT_TRUE(refuses(end.slab.slice(0, 0, 0), "empty"));
  EXPECT_TRUE(refuses(context.register_memory(read_only), "writable"));
  EXPECT_TRUE(refuses(context.allocate({64}, DType::uint8), "GPU"));
  EXPECT_TRUE(refuses(far_slab, "context"));
  EXPECT_TRUE(refuses(context.open(far_slab.share({.writable = true})), "near"));

  ends.make_far();
  Channel shaped = end.peer.channel(end.slab.view(DType::float32).reshape({-1, 8}).slice(0, 2, 5));
  const Channel moved = std::move(shaped);
  EXPECT_EQ(moved.device_handle(patience).near, reinterpret_cast<char*>(ends.near.arena.pointer(64)));
  EXPECT_EQ(moved.device_handle().near_bytes, 96);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_TRUE(throws<std::invalid_argument>([&] { shaped.device_handle(); }, {"moved"}));
}

TEST_F(GpuChannel, ClosedEndsGiveTheirMemoryBackAndLogNothing) {
  if (!sim::present()) GTEST_SKIP() << "only the simulated driver counts mappings";
  const CapturedLog log;
  Ends ends(in_two_processes);
  const std::uint64_t before = sim::counters().cumem_mappings;
  for (int i = 0; i < 20; ++i) ends.make();
  ends.end().channel.reset();
  ends.far.call([](Site& site) { End::of(site).channel.reset(); });
  EXPECT_TRUE(eventually([&] { return sim::counters().cumem_mappings <= before; }));
  ends.near.context.close();
  EXPECT_EQ(log.text(), "");
}

TEST_F(GpuChannel, AProxyLaunchesNoKernel) {
  if (!sim::present()) GTEST_SKIP() << "only the simulated driver counts launches";
  for (const Pairing& pairing : pairings()) {
    Ends ends({pairing.wiring, true, true});
    ends.make();
    const auto launches = [&] {
      return sim::counters().kernel_launches +
             ends.far.call([](Site&) { return sim::counters().kernel_launches; });
    };
    const std::uint64_t before = launches();
    EXPECT_EQ(ends.run({{{Call::put, 1, 2, 999}, {Call::put_word}, {Call::get, 3, 4, 999}}}), 3);
    EXPECT_EQ(launches(), before) << pairing;
  }
}

}  // namespace
}  // namespace peerlane::test
