// Copies and signals in CUDA graphs.

#include <map>

#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

constexpr ArenaSize tiny{2 * kib, 1};
const Selection near_blocks = tensor_at(16, {10, 48}).take(0, {7, 2, 5});
const Selection far_blocks = tensor_at(1024, {3, 64}).slice(1, 8, 56);

class GraphCopy : public StreamedTest {
 protected:
  /// Captures what `start` queues, and expects each replay to copy that time's bytes.
  static void expect_replays(StreamedLink& link, Direction direction, int replays,
                             const std::function<Transfer()>& start) {
    std::optional<Transfer> transfer;
    link.fill(1);
    const gpu::Graph graph(link.stream, [&] { transfer = link.queue_around(start); });
    EXPECT_TRUE(transfer->captured());
    EXPECT_TRUE(link.matches_models()) << "the capture moved bytes";
    for (int replay = 0; replay < replays; ++replay) {
      link.refill(replay + 2);
      if (replay < 2) link.stream.dawdle();
      graph.launch(link.stream);
      link.expect_copied(direction, near_blocks, far_blocks);
      ASSERT_TRUE(link.ends_as_modelled()) << direction << ", replay " << replay;
    }
    EXPECT_FALSE(transfer->error());
  }
};

TEST_P(GraphCopy, EachReplayMovesTheBytesOfItsTime) {
  StreamedLink link(GetParam(), tiny);
  const View far = link.open(far_blocks);
  for (const Direction direction : directions) {
    for (const std::optional<int> max_sms : {std::optional<int>(), {0}}) {
      expect_replays(link, direction, 3, [&] {
        return link.copy(direction, link.near.view(near_blocks), far,
                         {.stream = link.stream.cuda(), .max_sms = max_sms});
      });
    }
  }
}

INSTANTIATE_WIRED(Gpu, GraphCopy,
                  direct_wirings() + staged_wirings() +
                      std::vector<Wiring>{{Path::one_context, Memory::gpu, Memory::pinned},
                                          {Path::one_context, Memory::gpu, Memory::pageable},
                                          {Path::two_contexts, Memory::gpu, Memory::gpu},
                                          {Path::cuda_ipc, Memory::gpu, Memory::gpu_allocated},
                                          {Path::cuda_ipc, Memory::gpu, Memory::gpu_pool},
                                          {Path::network, Memory::pageable, Memory::gpu}});

using FarGraph = GraphCopy;

TEST_P(FarGraph, APlanIsReplayedManyTimes) {
  StreamedLink link(GetParam(), tiny);
  const Plan plan = link.near.context.plan(link.near.view(near_blocks), link.open(far_blocks));
  const int replays = GetParam().path == Path::cuda_ipc ? 1000 : 100;
  expect_replays(link, Direction::get, replays, [&] { return plan.start(link.on_stream()); });
}

TEST_P(FarGraph, EachOfManyQueuedReplaysRaisesTheSignalAndSendsTheNotice) {
  constexpr std::uint64_t replays = 50;
  StreamedLink link(GetParam(), tiny);
  const View near = link.near.view(near_blocks);
  const View far = link.open(far_blocks);
  const Signal landed = link.near.context.signal();
  const gpu::Graph graph(link.stream, [&] {
    link.copy(Direction::put, near, far, {.notice = "put", .stream = link.stream.cuda(), .signal = landed});
    far.peer()->notify("end", {.stream = link.stream.cuda()});
  });
  EXPECT_EQ(link.far.next_notice(moment), std::nullopt);
  for (std::uint64_t replay = 0; replay < replays; ++replay) graph.launch(link.stream);
  // The stream goes on once the bytes are there, so a later notice may overtake an earlier one.
  std::map<std::string, std::uint64_t> notices;
  for (std::uint64_t i = 0; i < 2 * replays; ++i) ++notices[link.far.next_notice(patience).value()];
  EXPECT_EQ(notices["put"], replays);
  EXPECT_EQ(notices["end"], replays);
  EXPECT_TRUE(link.stream.finishes());
  EXPECT_EQ(landed.value(), replays);
}

TEST_P(FarGraph, TwoProcessesTakeTurnsAThousandTimes) {
  static constexpr std::uint64_t turns = 1000;
  struct Echo {
    Signal ping;
    gpu::Stream stream;
    std::shared_ptr<gpu::Graph> graph;
  };
  StreamedLink link(GetParam(), tiny);
  const Signal pong = link.near.context.signal();
  const std::string token = link.far.call(
      [](Site& site, const std::string& pong_token) {
        const Signal answer = site.context.open(pong_token, patience);
        Echo& echo = site.kept.emplace<Echo>(Echo{site.context.signal(), {}, {}});
        echo.graph = std::make_shared<gpu::Graph>(echo.stream, [&] {
          echo.ping.next(echo.stream.cuda());
          answer.post(1, {.stream = echo.stream.cuda()});
        });
        return echo.ping.share();
      },
      pong.share());
  const Signal ping = link.near.context.open(token, patience);
  const gpu::Graph graph(link.stream, [&] {
    ping.post(1, {.stream = link.stream.cuda()});
    pong.next(link.stream.cuda());
  });
  for (std::uint64_t turn = 1; turn <= turns; ++turn) {
    graph.launch(link.stream);
    ASSERT_TRUE(turn > 2 || link.stream.stays_busy());
    link.far.call([](Site& site) {
      const Echo& echo = std::any_cast<Echo&>(site.kept);
      echo.graph->launch(echo.stream);
    });
    ASSERT_TRUE(link.stream.finishes());
    ASSERT_EQ(pong.value(), turn);
  }
}

TEST_P(FarGraph, ReplaysGoOnAfterThePeersDeathAndReportIt) {
  StreamedLink link(GetParam(), tiny);
  const View near = link.near.view(near_blocks);
  const View far = link.open(far_blocks);
  const Signal go = link.near.context.signal();
  link.far.call(
      [](Site& site, const std::string& token) { site.kept = Signal(site.context.open(token, patience)); },
      go.share());
  std::vector<Transfer> transfers;
  const gpu::Graph graph(link.stream, [&] {
    transfers = {go.next(link.stream.cuda()), link.copy(Direction::get, near, far, link.on_stream())};
  });
  graph.launch(link.stream);
  EXPECT_TRUE(link.stream.stays_busy());
  link.far.process().kill();
  graph.launch(link.stream);
  EXPECT_TRUE(link.stream.finishes());
  for (const Transfer& transfer : transfers) {
    EXPECT_TRUE(eventually([&] { return transfer.error() != nullptr; }));
    EXPECT_TRUE(fails_with<PeerLost>(transfer));
  }
}

INSTANTIATE_WIRED(Gpu, FarGraph,
                  std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu},
                                      {Path::network, Memory::gpu, Memory::gpu}});

using GraphLifetime = StreamedTest;

TEST_P(GraphLifetime, NearMemoryIsHeldUntilTheLastReplayOfADestroyedGraph) {
  StreamedLink link(GetParam(), tiny);
  const Region region = link.near.region(near_blocks);
  const View far = link.open(far_blocks);
  std::optional<Transfer> get;
  gpu::Graph graph(link.stream, [&] {
    get = link.queue_around([&] {
      return link.copy(Direction::get, apply_steps<View>(region, near_blocks.steps), far, link.on_stream());
    });
  });
  EXPECT_TRUE(throws<Unsupported>([&] { get->wait(patience); }, {"graph"}));
  gpu::Stall stall(link.stream);
  graph.launch(link.stream);
  graph.destroy();
  EXPECT_TRUE(throws<StillInUse>([&] { region.close(moment); }));
  EXPECT_FALSE(get->done());
  stall.release();
  EXPECT_TRUE(link.stream.finishes());
  region.close(patience);
  EXPECT_TRUE(eventually([&] { return get->done(); }));
}

TEST_P(GraphLifetime, ADestroyedGraphLetsGoOfTheTensorsOwner) {
  StreamedLink link(GetParam(), tiny);
  const View far = link.open(far_blocks);
  std::optional<Tensor> tensor = link.near.arena.tensors(tensor_at(0, far.shape())).front();
  const std::weak_ptr<void> owner = tensor->owner = std::make_shared<int>();
  gpu::Graph graph(link.stream, [&] {
    link.copy(Direction::get, link.near.context.register_memory(*tensor), far, link.on_stream());
  });
  tensor.reset();
  graph.launch(link.stream);
  EXPECT_TRUE(link.stream.finishes());
  EXPECT_FALSE(owner.expired());
  graph.destroy();
  EXPECT_TRUE(eventually([&] { return owner.expired(); }));
}

TEST_P(GraphLifetime, ReplaysDoNotHangOnceTheContextIsGone) {
  StreamedLink link(GetParam(), tiny);
  const View near = link.near.view(near_blocks);
  const View far = link.open(far_blocks);
  const Signal never = link.near.context.signal();
  gpu::Graph graph(link.stream, [&] {
    never.next(link.stream.cuda());
    link.copy(Direction::get, near, far, link.on_stream());
  });
  graph.launch(link.stream);
  EXPECT_TRUE(throws<StillInUse>([&] { link.near.context.close(moment); }));
  graph.launch(link.stream);
  EXPECT_TRUE(link.stream.finishes());
  graph.destroy();
  link.near.context.close(patience);
}

TEST_P(GraphLifetime, RefusalsLeaveTheCaptureIntact) {
  static void* current_stream = nullptr;
  StreamedLink link(GetParam(), tiny);
  current_stream = link.stream.get();
  Tensor tensor = link.near.arena.tensors(near_blocks).front();
  tensor.current_stream = [](int) { return current_stream; };
  const View near = apply_steps<View>(link.near.context.register_memory(tensor), near_blocks.steps);
  const View far = link.open(far_blocks);
  Context& context = link.near.context;
  const Signal signal = context.signal();
  const Transfer earlier = signal.when(0);
  const CudaStream stream = link.stream.cuda();
  const gpu::Graph graph(link.stream, [&] {
    link.queue_around([&] {
      EXPECT_TRUE(throws<Unsupported>([&] { context.copy(far, near); }, {"captur"}));
      EXPECT_TRUE(throws<Unsupported>([&] { near.share(); }, {"captur"}));
      EXPECT_TRUE(throws<Unsupported>([&] { contents(near); }, {"captur"}));
      EXPECT_TRUE(throws<Unsupported>(
          [&] { context.copy(far, near, {.after = After{earlier}, .stream = stream}); }, {"after"}));
      EXPECT_TRUE(
          throws<Unsupported>([&] { signal.post(1, {.after = {earlier}, .stream = stream}); }, {"after"}));
      EXPECT_TRUE(
          throws<std::invalid_argument>([&] { context.copy(far, near.select(0, 0), {.stream = stream}); }));
      return context.copy(near, far, {.stream = stream});
    });
  });
  graph.launch(link.stream);
  link.expect_copied(Direction::get, near_blocks, far_blocks);
  EXPECT_TRUE(link.ends_as_modelled());
  EXPECT_EQ(signal.value(), 0U);
}

// In the global mode, a careless call by any thread of the process spoils a capture.
TEST_P(GraphLifetime, OtherTransfersLeaveTheCaptureIntact) {
  StreamedLink link(GetParam(), tiny);
  const View near = link.near.view(near_blocks);
  const gpu::Stream other;
  const gpu::Graph graph(link.stream, [&] {
    const View far = link.open(far_blocks);
    link.copy(Direction::get, near, far, link.on_stream());
    EXPECT_TRUE(succeeds(link.copy(Direction::get, near, far, {.stream = other.cuda()})));
    EXPECT_TRUE(succeeds(link.copy(Direction::put, near, far, {.after = After{}})));
    link.near.context.allocate({16}, DType::uint8, Device::cuda()).close(patience);
    std::this_thread::sleep_for(moment);
  });
}

INSTANTIATE_WIRED(Gpu, GraphLifetime,
                  direct_wirings() + std::vector<Wiring>{{Path::network, Memory::gpu, Memory::gpu}});

using GpuGraphLease = GpuTest;

TEST_F(GpuGraphLease, HoldsUpRevokeUntilTheGraphIsDestroyed) {
  StreamedLink link({Path::cuda_ipc, Memory::gpu, Memory::gpu}, tiny);
  const std::string token = link.far.share(far_blocks.shared());
  const View near = link.near.view(near_blocks);
  const View far = link.near.context.open(token, patience);
  gpu::Graph graph(link.stream, [&] { link.copy(Direction::put, near, far, link.on_stream()); });
  EXPECT_TRUE(revoke_is_held_up(link.far, token));
  graph.launch(link.stream);
  EXPECT_TRUE(link.stream.finishes());
  graph.destroy();
  link.far.revoke(token);
  EXPECT_TRUE(fails_with<Revoked>(link.copy(Direction::put, near, far)));
}

}  // namespace
}  // namespace peerlane::test
