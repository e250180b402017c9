// What holds for a copy between two GPUs, whichever way it goes. The simulated driver shows who really moved
// the bytes.

#include <list>

#include "peerlane/peer_access.hpp"
#include "peerlane/topology.hpp"
#include "sim/hooks.hpp"
#include "support/conversation.hpp"
#include "support/gpu_calls.hpp"
#include "support/machines.hpp"
#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

using Memory::gpu_allocated;
using Memory::gpu_pool;
constexpr Memory plain = Memory::gpu;

constexpr ArenaSize tiny{4 * kib, 1};
const Selection near_blocks = tensor_at(16, {10, 48}).take(0, {7, 2, 5});
const Selection far_blocks = tensor_at(1024, {3, 64}).slice(1, 8, 56);
constexpr std::uint64_t nbytes = 3 * 48;

void on(const std::string& machine, const std::function<void()>& body, const std::string& faults = "") {
  run_on({.both = {{"PEERLANE_SIM_MACHINE", machine}, {"PEERLANE_SIM_FAULTS", faults}}}, body);
}

testing::AssertionResult says(const Route& route, std::string_view words) {
  if (to_string(route).find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << to_string(route);
}

/// Makes a copy, and checks its bytes.
Route copied(Link& link, Direction direction, const CopyOptions& options = {}) {
  static std::uint64_t seed = 0;
  link.fill(++seed);
  const Transfer copy = link.copy(direction, link.near.view(near_blocks), link.open(far_blocks), options);
  EXPECT_TRUE(succeeds(copy));
  link.expect_copied(direction, near_blocks, far_blocks);
  EXPECT_TRUE(link.matches_models());
  return copy.route();
}

/// On a stream and in a graph, with and without SMs.
void expect_stream_order(const Wiring& wiring, const Routing& routing, std::string_view kind) {
  SCOPED_TRACE(testing::Message() << wiring << ", " << kind);
  StreamedLink link(wiring, tiny, {.routing = routing});
  const View near = link.near.view(near_blocks);
  const View far = link.open(far_blocks);
  std::uint64_t seed = 0;
  for (const Direction direction : directions) {
    const auto expect_in_order = [&](const std::function<void()>& queue) {
      link.refill(++seed);
      link.stream.dawdle();
      queue();
      link.expect_copied(direction, near_blocks, far_blocks);
      EXPECT_TRUE(link.ends_as_modelled()) << direction << ", round " << seed;
    };
    for (const std::optional<int> max_sms : {std::optional<int>(), {0}}) {
      const auto start = [&] {
        return link.copy(direction, near, far, {.stream = link.stream.cuda(), .max_sms = max_sms});
      };
      // The graph comes first, so that the pair is first met during a capture.
      std::optional<Transfer> captured;
      const gpu::Graph graph(link.stream, [&] { captured = link.queue_around(start); });
      for (int replay = 0; replay < 2; ++replay) expect_in_order([&] { graph.launch(link.stream); });
      EXPECT_FALSE(captured->error());
      expect_in_order([&] {
        const Transfer copy = link.queue_around(start);
        EXPECT_TRUE(succeeds(copy));
        EXPECT_TRUE(says(copy.route(), kind));
      });
    }
  }
}

TEST(GpuCrossing, ADirectCopyKeepsAStreamsOrder) {
  on("pcie", [] {
    expect_stream_order({Path::cuda_ipc, plain, plain, 0, 2}, {}, "by cuda:0 over PXB");
    expect_stream_order({Path::cuda_ipc, plain, gpu_pool, 0, 2}, {}, "direct: served");
    expect_stream_order({Path::one_context, plain, gpu_pool, 0, 1}, {}, "by cuda:1 over PIX");
    expect_stream_order({Path::two_contexts, gpu_allocated, plain, 0, 1}, {.peer_mode = PeerMode::write},
                        "pushed");
  });
}

TEST(GpuCrossing, ARelayedOrStagedCopyKeepsAStreamsOrder) {
  on("cube_mesh", [] {
    expect_stream_order({Path::cuda_ipc, plain, plain, 0, 5}, {}, "staged: served");
    expect_stream_order({Path::cuda_ipc, plain, plain, 0, 5}, {.relays = {{4}}}, "through cuda:4");
    expect_stream_order({Path::one_context, plain, plain, 0, 5}, {}, "through cuda:4");
    expect_stream_order({Path::one_context, plain, plain, 0, 5}, {.peer_mode = PeerMode::read}, "relay");
    expect_stream_order({Path::one_context, plain, plain, 0, 6}, {.relays = std::vector<int>{}}, "staged");
    expect_stream_order({Path::cuda_ipc, plain, plain, 0, 6}, {.relays = std::vector<int>{}},
                        "mapped far memory");
  });
}

TEST(GpuCrossing, AMessageOnAStreamMayBeTheFirstToMeetAPair) {
  on("bridged", [] {
    const std::array<std::pair<Wiring, Routing>, 3> trips{
        {{{Path::cuda_ipc, plain, plain, 0, 2}, {}},
         {{Path::two_contexts, plain, plain, 0, 3}, {.peer_mode = PeerMode::write}},
         {{Path::two_contexts, plain, plain, 0, 1}, {.max_peer_class = LinkClass::self}}}};
    for (const auto& [wiring, routing] : trips) {
      SCOPED_TRACE(wiring);
      Conversation both(wiring, mib, {.strict = true, .routing = routing});
      EXPECT_TRUE(both.delivers(both.far, both.near, slot(0, large), slot(1), {.on_stream = true}));
      EXPECT_TRUE(both.delivers(both.near, both.far, slot(2, small), slot(3), {.on_stream = true}));
    }
  });
}

TEST(GpuCrossing, MessagesBetweenStreamsOutliveTheDisablingOfPeerAccess) {
  on("nvswitch", [] {
    for (const Path path : {Path::cuda_ipc, Path::two_contexts}) {
      Conversation both({path, plain, plain, 0, 1});
      for (std::int64_t round = 0; round < 6; ++round) {
        if (round == 4 && path == Path::two_contexts) disable_peer_access(0, 1);
        const Posted sent = both.far.send(slot(round, large), {.on_stream = true});
        ASSERT_TRUE(succeeds(both.near.recv(slot(round), {.on_stream = true})) && succeeds(sent));
        both.near.expect(slot(round), both.far.bytes(slot(round, large)));
        ASSERT_TRUE(both.matches_models()) << round;
      }
    }
  });
}

TEST(GpuCrossing, APipelineUsesEachOfItsSlicesAgain) {
  on("cube_mesh", [] {
    constexpr std::int64_t size = 8 * mib + 12345;
    const Selection all = tensor_at(1, {size});
    for (const Routing& routing : {Routing{.relays = {{1}}}, Routing{}}) {
      const int far_gpu = routing.relays ? 5 : 6;
      Link link({Path::one_context, plain, plain, 0, far_gpu}, {size + 2, 1},
                {.threads = 1, .routing = routing});
      Bytes expected = link.far.site().arena.fill(1);
      expected.front() = expected.back() = 0;
      link.near.arena.set(0);
      sim::take_traffic();
      EXPECT_TRUE(succeeds(link.copy(Direction::get, link.near.view(all), link.open(all))));
      EXPECT_EQ(sim::take_traffic().direct(1, 0), routing.relays ? size : 0);
      EXPECT_TRUE(same_bytes(link.near.arena.read(), expected));
    }
  });
}

TEST(GpuCrossing, TheGpuAndTheEngineThatTheRouteNamesMoveTheBytes) {
  on("nvswitch", [] {
    Link link({Path::one_context, plain, plain, 0, 1}, tiny);
    EXPECT_TRUE(says(copied(link, Direction::get), "direct: pushed by cuda:1 over NV18"));
    EXPECT_EQ(sim::take_traffic().kernel_written[1][0], nbytes);
    EXPECT_TRUE(says(copied(link, Direction::put, {.max_sms = 0}), "by the copy engine"));
    EXPECT_EQ(sim::take_traffic().engine_written[0][1], nbytes);

    const gpu::Stream stream;
    EXPECT_TRUE(says(copied(link, Direction::get, {.stream = stream.cuda()}), "pulled by cuda:0"));
    EXPECT_GE(sim::take_traffic().kernel_read[0][1], nbytes);

    Link reading({Path::one_context, plain, plain, 0, 1}, tiny, {.routing = {.peer_mode = PeerMode::read}});
    EXPECT_TRUE(says(copied(reading, Direction::put, {.stream = stream.cuda()}), "pulled by cuda:1"));
    EXPECT_GE(sim::take_traffic().kernel_read[1][0], nbytes);

    Link by_size({Path::one_context, plain, plain, 0, 1}, tiny, {.routing = {.min_peer_size = nbytes + 1}});
    EXPECT_TRUE(says(copied(by_size, Direction::get), "min_peer_size"));
    EXPECT_EQ(sim::take_traffic().direct(1, 0), 0U);
    const Selection more = tensor_at(0, {nbytes + 1});
    EXPECT_TRUE(
        says(by_size.near.context.plan(by_size.near.view(more), by_size.open(more)).route(), "direct:"));
  });
}

TEST(GpuCrossing, AnIndexListOnAGpuIsReadThereOrRefusedByAPlan) {
  on("cube_mesh", [] {
    const std::array<std::int32_t, 3> entries{7, 2, 5};
    const std::shared_ptr<void> memory = gpu::allocate(sizeof entries);
    gpu::copy(memory.get(), entries.data(), sizeof entries);
    for (const int far_gpu : {1, 5}) {
      Link link({Path::one_context, plain, plain, 0, far_gpu}, tiny);
      Context& context = link.near.context;
      const View list = context.register_memory(
          {.data = memory.get(), .shape = {3}, .dtype = DType::int32, .owner = memory});
      const View near = link.near.view(tensor_at(16, {10, 48})).take(0, list);
      const View far = link.open(far_blocks);
      link.fill(1);
      if (far_gpu == 5) {
        EXPECT_TRUE(throws<Unsupported>([&] { context.plan(near, far); }, {"index list"}));
      }
      EXPECT_TRUE(succeeds(far_gpu == 1 ? context.plan(near, far).start() : context.copy(near, far)));
      link.expect_copied(Direction::get, near_blocks, far_blocks);
      EXPECT_TRUE(link.matches_models());
    }
  });
}

TEST(GpuCrossing, RevokeWaitsForADirectOrRelayedGraphAndThenFailsItsPlan) {
  on("cube_mesh", [] {
    for (const int far_gpu : {1, 5}) {
      StreamedLink link({Path::cuda_ipc, plain, plain, 0, far_gpu}, tiny, {.routing = {.relays = {{4}}}});
      const std::string token = link.far.share(far_blocks.shared());
      const Plan put = link.near.context.plan(link.near.context.open(token), link.near.view(near_blocks));
      gpu::Graph graph(link.stream, [&] { put.start(link.on_stream()); });
      EXPECT_TRUE(revoke_is_held_up(link.far, token));
      graph.destroy();
      link.far.revoke(token);
      link.fill(1);
      EXPECT_TRUE(fails_with<Revoked>(put.start()));
      EXPECT_TRUE(link.matches_models());
    }
  });
}

TEST(GpuCrossing, APcieTrialIsMadeOnceAndNvLinkNeedsNone) {
  on("bridged", [] {
    Link over_nvlink({Path::one_context, plain, plain, 0, 1}, tiny);
    copied(over_nvlink, Direction::put);
    EXPECT_EQ(sim::take_traffic().written(0, 1), nbytes);
    for (const Wiring& wiring :
         {Wiring{Path::cuda_ipc, plain, plain, 0, 3}, {Path::one_context, plain, plain, 0, 2}}) {
      for (const bool is_first : {true, false}) {
        Link link(wiring, tiny);
        copied(link, Direction::put);
        EXPECT_EQ(sim::take_traffic().written(0, wiring.far_gpu) > nbytes, is_first) << wiring;
      }
    }
    EXPECT_EQ(sim::counters().contexts_ever, 0b0111U);
  });
}

TEST(GpuCrossing, AGpuThatOnlyThePeerSeesIsFoundInTheTopologyByItsUuid) {
  run_on({.both = {{"PEERLANE_SIM_MACHINE", "bridged"}},
          .near = {{"CUDA_VISIBLE_DEVICES", "2"}},
          .far = {{"CUDA_VISIBLE_DEVICES", "3"}}},
         [] {
           Link link({Path::cuda_ipc, plain, plain}, tiny);
           EXPECT_TRUE(says(copied(link, Direction::put), "pushed by cuda:0 over NV4"));
           EXPECT_EQ(sim::take_traffic().written(2, 3), nbytes);
         });
}

TEST(GpuCrossing, APairThatStallsIsStagedWithOneWarningOrRefusedIfStrict) {
  on("pcie", [] {
    const CapturedLog log;
    const Routing impatient{.trial_timeout = 500ms};
    Link near_pair({Path::one_context, plain, plain, 0, 1}, tiny, {.routing = impatient});
    Link far_pair({Path::cuda_ipc, plain, plain, 0, 2}, tiny, {.routing = impatient});
    Link strict({Path::one_context, plain, plain, 0, 1}, tiny, {.strict = true});
    sim::set_faults("stall:0-1,stall:0-2");
    for (Link* link : {&near_pair, &far_pair}) {
      for (const Direction direction : {Direction::get, Direction::put, Direction::get}) {
        const Route route = copied(*link, direction);
        EXPECT_TRUE(route.fallback && route.method.starts_with("staged")) << to_string(route);
      }
      EXPECT_EQ(link->near.context.stats().total.fallbacks, 3U);
    }
    EXPECT_EQ(log.count("stalled"), 2) << log.text();
    EXPECT_TRUE(throws<Unsupported>([&] { copied(strict, Direction::get); }, {"strict", "stalled"}));

    // Once the abandoned copies end, the pairs are tried again.
    sim::set_faults("");
    for (Link* link : {&near_pair, &far_pair})
      EXPECT_TRUE(eventually([&] { return copied(*link, Direction::get).method.starts_with("direct"); }));
  });
}

TEST(GpuCrossing, APairWhoseWritesAreBrokenCanStillBeRead) {
  on(
      "pcie",
      [] {
        const CapturedLog log;
        for (const Path path : {Path::cuda_ipc, Path::one_context}) {
          clear_cache();
          Link link({path, plain, plain, 0, 1}, tiny);
          EXPECT_TRUE(says(copied(link, Direction::get), "corrupted"));
          Link reading({path, plain, plain, 0, 1}, tiny, {.routing = {.peer_mode = PeerMode::read}});
          EXPECT_TRUE(says(copied(reading, Direction::get), "direct: pulled"));
        }
      },
      "corrupt_writes:0-1");
}

TEST(GpuCrossing, AGpuTooBusyForATrialDoesNotCondemnThePair) {
  on("pcie", [] {
    const CapturedLog log;
    Link link({Path::one_context, plain, plain, 0, 1}, tiny, {.routing = {.trial_timeout = 100ms}});
    const View near = link.near.view(near_blocks);
    const View far = link.open(far_blocks);
    {
      // So many waiting streams hold up every other stream of their GPU.
      const std::array<gpu::Stream, 16> streams;
      const gpu::Pinned scrap(streams.size());
      std::list<gpu::Stall> stalls;
      for (const gpu::Stream& stream : streams) {
        stalls.emplace_back(stream);
        stream.set(scrap.data() + stalls.size() - 1, 0, 1);
      }
      ASSERT_TRUE(eventually([&] { return sim::counters().waiting_streams == streams.size(); }));
      EXPECT_TRUE(says(link.near.context.plan(near, far).route(), "too busy"));
      stalls.clear();
      for (const gpu::Stream& stream : streams) EXPECT_TRUE(stream.finishes());
    }
    Link later({Path::one_context, plain, plain, 0, 1}, tiny);
    EXPECT_TRUE(eventually([&] { return !copied(later, Direction::get).fallback; }));
  });
}

TEST(GpuCrossing, WhatTheDriverRefusesCrossesTheHostInstead) {
  on("cube_mesh", [] {
    const CapturedLog log;
    Link cumem({Path::one_context, plain, gpu_allocated, 0, 2}, tiny);
    Link third({Path::one_context, plain, plain, 0, 3}, tiny);
    for (const auto& [link, call] :
         {std::pair{&cumem, "cuMemSetAccess"}, {&third, "cuCtxEnablePeerAccess:711"}}) {
      sim::fail(call);
      const Route route = copied(*link, Direction::get);
      EXPECT_TRUE(route.fallback && route.method.starts_with("staged")) << to_string(route);
    }
    sim::fail("");
  });
}

TEST(GpuCrossing, ARelayWithoutRoomIsRuledOutUntilItHasSome) {
  on("cube_mesh", [] {
    const CapturedLog log;
    const Wiring wiring{Path::one_context, plain, plain, 0, 5};
    const Routing by_4{.relays = {{4}}};
    Link link(wiring, tiny, {.routing = by_4});
    Link strict(wiring, tiny, {.strict = true, .routing = by_4});
    sim::fail("cuMemAlloc_v2:2");
    const Route route = copied(link, Direction::get);
    EXPECT_TRUE(route.fallback && route.method.starts_with("staged")) << to_string(route);
    EXPECT_EQ(link.near.context.stats().total.fallbacks, 1U);
    EXPECT_TRUE(throws<Unsupported>([&] { copied(strict, Direction::get); }, {"strict", "no room"}));
    sim::fail("");
    const View near = link.near.view(near_blocks);
    const View far = link.open(far_blocks);
    EXPECT_TRUE(eventually([&] { return !link.near.context.plan(near, far).route().fallback; }));
  });
}

TEST(GpuCrossing, ThreadsTakeTurnsWithTheOneBufferOfARelayThatHasFilledUp) {
  on("cube_mesh", [] {
    constexpr std::int64_t half = 4 * mib;
    Link link({Path::one_context, plain, plain, 0, 5}, {2 * half, 1},
              {.threads = 4, .routing = {.relays = {{4}}}});
    const auto plan_at = [&](std::int64_t offset) {
      const Selection part = tensor_at(offset, {half});
      return link.near.context.plan(link.near.view(part), link.open(part));
    };
    const Bytes expected = link.far.site().arena.fill(1);
    const Plan first = plan_at(0);
    const Plan second = plan_at(half);
    sim::fail("cuMemAlloc_v2:2");
    sim::take_traffic();
    for (const Transfer& copy : {first.start(), second.start()}) EXPECT_TRUE(succeeds(copy));
    EXPECT_EQ(sim::take_traffic().direct(4, 0), 2 * half);
    EXPECT_TRUE(same_bytes(link.near.arena.read(), expected));
    sim::fail("");
  });
}

TEST(GpuCrossing, APoolIsReachedByAnotherGpuOnlyIfTheApplicationHasOpenedIt) {
  on("nvswitch", [] {
    Link one({Path::one_context, gpu_pool, plain, 0, 1}, tiny, {.strict = true});
    EXPECT_TRUE(says(copied(one, Direction::get), "direct: pulled by cuda:0"));
    Link both({Path::one_context, gpu_pool, gpu_pool, 0, 1}, tiny, {.strict = true});
    const Route route = copied(both, Direction::get);
    EXPECT_TRUE(says(route, "staged:"));
    EXPECT_TRUE(says(route, "cudaMemPoolSetAccess"));

    void* pool = nullptr;
    const std::array<int, 3> read_and_write_by_gpu_1{1, 1, 3};
    gpu::call("cuDeviceGetDefaultMemPool", &pool, 0);
    gpu::call("cuMemPoolSetAccess", pool, read_and_write_by_gpu_1.data(), std::size_t{1});
    EXPECT_TRUE(says(copied(both, Direction::get), "direct: pushed by cuda:1"));
  });
}

TEST(GpuCrossing, ADefaultStreamBetweenTwoGpusIsThatOfTheCurrentOne) {
  on("nvswitch", [] {
    Link link({Path::one_context, plain, plain, 0, 1}, tiny);
    const View near = link.near.view(near_blocks);
    const View far = link.open(far_blocks);
    for (const int current : {0, 1}) {
      const gpu::Select select(current);
      const gpu::InContext in_context;
      const Transfer copy = link.copy(Direction::get, near, far, {.stream = CudaStream{}});
      EXPECT_TRUE(succeeds(copy));
      EXPECT_TRUE(says(copy.route(), "by cuda:" + std::to_string(current) + " over"));
    }
  });
}

TEST(GpuCrossing, ContainersOnABoxWithoutPeerAccessFindThatOutOnce) {
  // Without NVML, each knows as little of the other's GPU as in a container.
  run_on(
      {.both = {{"PEERLANE_SIM_MACHINE", "no_peer_access"}, {"PEERLANE_SIM_FAIL", "nvmlDeviceGetCount_v2"}},
       .near = {{"CUDA_VISIBLE_DEVICES", "0"}},
       .far = {{"CUDA_VISIBLE_DEVICES", "1"}}},
      [] {
        const CapturedLog log;
        Link link({Path::cuda_ipc, plain, plain}, tiny, {.strict = true});
        EXPECT_TRUE(says(copied(link, Direction::get), "no peer access to the peer's GPU"));
        sim::fail("cuMemImportFromShareableHandle");
        EXPECT_TRUE(says(copied(link, Direction::put), "staged:"));
        EXPECT_EQ(sim::counters().injected_failures, 0U);
        EXPECT_EQ(log.count(), 0) << log.text();
      });
}

TEST(GpuCrossing, BeingRefusedPeerAccessThatWasClaimedIsAFallback) {
  run_on({.both = {{"PEERLANE_SIM_MACHINE", "pcie"}},
          .near = {{"CUDA_VISIBLE_DEVICES", "0"}},
          .far = {{"CUDA_VISIBLE_DEVICES", "1"}}},
         [] {
           const CapturedLog log;
           Link link({Path::cuda_ipc, plain, plain}, tiny);
           sim::fail("cuMemSetAccess");
           EXPECT_TRUE(copied(link, Direction::get).fallback);
         });
}

TEST(GpuCrossing, ABoxWithoutPeerAccessNeedsNoOtherLaneAndSuitsAStrictContext) {
  on("no_peer_access", [] {
    const CapturedLog log;
    for (const Path path : {Path::cuda_ipc, Path::one_context}) {
      Link link({path, plain, plain, 0, 1}, tiny, {.lanes = {{Lane::cuda_ipc}}, .strict = true});
      for (const Direction direction : directions) EXPECT_TRUE(says(copied(link, direction), "staged:"));
    }
    EXPECT_EQ(log.count(), 0) << log.text();
  });
}

TEST(GpuCrossing, OnlyACopyBetweenTwoGpusLooksAtTheTopology) {
  on("nvswitch", [] {
    const auto nvml_is_loaded = [] { return dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr; };
    Link within({Path::cuda_ipc, plain, plain, 1, 1}, tiny);
    copied(within, Direction::get);
    EXPECT_FALSE(nvml_is_loaded());

    Link across({Path::one_context, plain, plain, 0, 1}, tiny);
    const Selection all = tensor_at(0, {4 * kib});
    across.fill(1);
    sim::take_traffic();
    copy(across.near.arena.tensors(all).front(), across.far.site().arena.tensors(all).front());
    EXPECT_EQ(sim::take_traffic().direct(1, 0), 4 * kib);
    across.expect_copied(Direction::get, all, all);
    EXPECT_TRUE(across.matches_models());
    ASSERT_TRUE(nvml_is_loaded());

    const auto error_queries = reinterpret_cast<unsigned (*)()>(
        dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), "peerlane_sim_error_queries"));
    EXPECT_EQ(error_queries(), 0U);
    EXPECT_FALSE(Topology::discover().gpus().front().nvlinks.front().errors.empty());
    EXPECT_GT(error_queries(), 0U);
  });
}

}  // namespace
}  // namespace peerlane::test
