// Signals and notices, as streams raise them and wait for them.

#include <set>

#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

constexpr ArenaSize small{16 * kib, 1};

using GpuSignal = GpuTest;

TEST_F(GpuSignal, HoldsAStreamUntilItIsReached) {
  Context context;
  const Signal signal = context.signal();
  const gpu::Stream stream;
  const Transfer waiting = signal.when(2, stream.cuda());
  signal.post();
  EXPECT_TRUE(stream.stays_busy());
  signal.post();
  EXPECT_TRUE(stream.finishes());
  EXPECT_TRUE(succeeds(waiting));
  EXPECT_TRUE(succeeds(signal.when(2, stream.cuda())));
  EXPECT_TRUE(stream.finishes());
}

TEST_F(GpuSignal, IsPostedOnlyAfterTheStreamsEarlierWork) {
  Context context;
  const Signal signal = context.signal();
  const gpu::Stream stream;
  gpu::Stall stall(stream);
  const Transfer post = signal.post(3, {.stream = stream.cuda()});
  EXPECT_TRUE(throws<Timeout>([&] { signal.wait(1, moment); }));
  stall.release();
  EXPECT_TRUE(succeeds(post));
  EXPECT_EQ(signal.value(), 3U);
  EXPECT_TRUE(stream.finishes());
}

TEST_F(GpuSignal, ACancelledWaitReleasesOnlyItsOwnStream) {
  Context context;
  const Signal signal = context.signal();
  const gpu::Stream first;
  const gpu::Stream second;
  const Transfer kept = signal.when(1, second.cuda());
  EXPECT_TRUE(signal.when(1, first.cuda()).cancel(patience));
  EXPECT_TRUE(first.finishes());
  EXPECT_TRUE(second.stays_busy());
  EXPECT_EQ(signal.value(), 0U);
  context.close(patience);
  EXPECT_TRUE(second.finishes());
  EXPECT_TRUE(fails_with<Cancelled>(kept));
}

TEST_F(GpuSignal, AFewWaitingStreamsMayWaitLongerThanThePeerTimeout) {
  Context context({.peer_timeout = 3 * moment});
  const Signal signal = context.signal();
  const gpu::Stream stream;
  const Transfer waiting = signal.when(1, stream.cuda());
  EXPECT_TRUE(throws<Timeout>([&] { waiting.wait(12 * moment); }));
  signal.post();
  EXPECT_TRUE(succeeds(waiting));
  EXPECT_TRUE(stream.finishes());
}

using StreamedSignal = StreamedTest;

TEST_P(StreamedSignal, APeersDeathReleasesTheStream) {
  StreamedLink link(GetParam(), small);
  const Signal signal = link.near.context.signal();
  link.far.call(
      [](Site& site, const std::string& token) { site.kept = Signal(site.context.open(token, patience)); },
      signal.share());
  const Transfer waiting = signal.next(link.stream.cuda());
  EXPECT_TRUE(link.stream.stays_busy());
  link.far.process().kill();
  EXPECT_TRUE(link.stream.finishes());
  EXPECT_TRUE(fails_with<PeerLost>(waiting));
  EXPECT_EQ(signal.value(), 0U);
}

TEST_P(StreamedSignal, NoticesWaitForTheStreamsEarlierWork) {
  const Selection bytes = tensor_at(64, {4000});
  StreamedLink link(GetParam(), small);
  const View near = link.near.view(bytes);
  const View far = link.open(bytes);
  gpu::Stall stall(link.stream);
  far.peer()->notify("before", {.stream = link.stream.cuda()});
  link.queue_around([&] {
    return link.copy(Direction::put, near, far, {.notice = "landed", .stream = link.stream.cuda()});
  });
  EXPECT_EQ(link.far.next_notice(moment), std::nullopt);
  stall.release();
  const std::set notices{link.far.next_notice(patience).value(), link.far.next_notice(patience).value()};
  EXPECT_EQ(notices, (std::set<std::string>{"before", "landed"}));
  link.expect_copied(Direction::put, bytes, bytes);
  EXPECT_TRUE(same_bytes(link.far.read(), link.far_model));
}

// The far site computes each layer in one buffer and puts it here, where a stream takes each as it comes.
TEST_P(StreamedSignal, PrefillSendsEachLayerAsItIsComputed) {
  constexpr std::int64_t layers = 8;
  constexpr std::int64_t layer_bytes = 2000;
  StreamedLink link(GetParam(), small);
  const gpu::Pinned taken(layers * layer_bytes);
  const Signal arrived = link.near.context.signal();
  const std::string cache = link.near.view(tensor_at(0, {layers, layer_bytes})).share({.writable = true});
  for (std::int64_t at = 0; at < layers * layer_bytes; at += layer_bytes) {
    arrived.next(link.stream.cuda());
    link.stream.copy(taken.data() + at, link.near.arena.pointer(at), layer_bytes);
  }
  link.far.call(
      [](Site& site, const std::string& cache_token, const std::string& signal_token) {
        const View far = site.context.open(cache_token, patience);
        const Signal signal = site.context.open(signal_token, patience);
        const View buffer = site.view(tensor_at(0, {layer_bytes}));
        const gpu::Stream stream;
        std::vector<Transfer> puts;
        for (std::uint8_t layer = 0; layer < layers; ++layer) {
          stream.dawdle();
          stream.set(site.arena.pointer(0), layer + 1, layer_bytes);
          puts.push_back(
              site.context.copy(far.select(0, layer), buffer, {.stream = stream.cuda(), .signal = signal}));
        }
        for (const Transfer& put : puts) put.wait(patience);
      },
      cache, arrived.share());
  ASSERT_TRUE(link.stream.finishes());
  for (std::uint8_t layer = 0; layer < layers; ++layer) {
    EXPECT_TRUE(
        same_bytes(taken.bytes().subspan(layer * layer_bytes, layer_bytes), Bytes(layer_bytes, layer + 1)));
  }
  EXPECT_EQ(arrived.value(), layers);
}

INSTANTIATE_WIRED(Gpu, StreamedSignal, gpu_wirings_between_processes());

}  // namespace
}  // namespace peerlane::test
