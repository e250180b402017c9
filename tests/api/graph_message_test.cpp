// Sends and receives in CUDA graphs. Each replay takes its place among the tag's other messages.

#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

constexpr std::int64_t eager_bytes = 512;
constexpr std::int64_t large_bytes = 80 * kib;

Selection first_bytes(std::int64_t size) { return tensor_at(0, {size}); }

/// What the far site receives next.
Bytes receive_at(FarSite& far, std::int64_t capacity) {
  return far.call(
      [](Site& site, std::int64_t size) {
        const Transfer receive = std::any_cast<Peer&>(site.kept).recv(site.view(first_bytes(size)));
        receive.wait(patience);
        Bytes bytes(receive.nbytes());
        site.arena.read(0, bytes);
        return bytes;
      },
      capacity);
}

void send_from(FarSite& far, std::int64_t size) {
  far.call(
      [](Site& site, std::int64_t bytes) {
        std::any_cast<Peer&>(site.kept).send(site.view(first_bytes(bytes))).wait(patience);
      },
      size);
}

class GraphMessage : public StreamedTest {
 protected:
  /// A thousand for the main case, and a few for the others.
  static int replays_of(std::int64_t size) {
    return size == eager_bytes && GetParam().path == Path::cuda_ipc ? 1000 : 10;
  }
};

TEST_P(GraphMessage, EachReplaySendsTheBytesOfItsTime) {
  for (const std::int64_t size : {eager_bytes, large_bytes}) {
    StreamedLink link(GetParam(), {size, 1});
    const Peer peer = introduce(link);
    const View message = link.near.view(first_bytes(size));
    const gpu::Graph graph(link.stream, [&] {
      link.queue_around([&] { return peer.send(message, {.stream = link.stream.cuda()}); });
    });
    for (int replay = 0; replay < replays_of(size); ++replay) {
      link.refill(replay + 1);
      graph.launch(link.stream);
      ASSERT_TRUE(link.stream_saw_model()) << "the stream does not wait for the receiver";
      ASSERT_TRUE(same_bytes(receive_at(link.far, size), link.near_model)) << "replay " << replay;
    }
  }
}

TEST_P(GraphMessage, EachReplayReceivesTheNextMessage) {
  for (const std::int64_t size : {eager_bytes, large_bytes}) {
    StreamedLink link(GetParam(), {size, 1});
    const Peer peer = introduce(link);
    const View buffer = link.near.view(first_bytes(size));
    const gpu::Graph graph(link.stream, [&] {
      link.queue_around([&] { return peer.recv(buffer, {.stream = link.stream.cuda()}); });
    });
    for (int replay = 0; replay < replays_of(size); ++replay) {
      link.refill(replay + 1);
      graph.launch(link.stream);
      send_from(link.far, size);
      link.near_model = link.far_model;
      ASSERT_TRUE(link.stream_saw_model()) << "replay " << replay;
    }
  }
}

TEST_P(GraphMessage, BothSidesMaySendFirst) {
  constexpr int replays = 20;
  /// Sends the first half of the arena, and receives into the second half.
  static constexpr auto exchange = [](Site& site, const Peer& peer, const gpu::Stream& stream) {
    const View halves = site.view(tensor_at(0, {2, large_bytes}));
    const gpu::Graph graph(stream, [&] {
      peer.send(halves.select(0, 0), {.stream = stream.cuda()});
      peer.recv(halves.select(0, 1), {.stream = stream.cuda()});
      stream.copy(site.arena.pointer(0), site.arena.pointer(large_bytes), large_bytes);
    });
    for (int replay = 0; replay < replays + 1; ++replay) graph.launch(stream);
  };
  StreamedLink link(GetParam(), {2 * large_bytes, 1});
  const Peer peer = introduce(link);
  exchange(link.near, peer, link.stream);
  EXPECT_TRUE(link.far.call([](Site& site) -> bool {
    const gpu::Stream stream;
    exchange(site, std::any_cast<Peer&>(site.kept), stream);
    return stream.finishes();
  }));
  ASSERT_TRUE(link.stream.finishes());
  // After an odd number of swaps, each has what the other began with.
  const Reference half = reference_of(first_bytes(large_bytes));
  EXPECT_TRUE(same_bytes(half.gather(link.near.arena.read()), half.gather(link.far_model)));
  EXPECT_TRUE(same_bytes(half.gather(link.far.read()), half.gather(link.near_model)));
}

TEST_P(GraphMessage, ASendQueuedBehindAReplayKeepsItsPlace) {
  StreamedLink link(GetParam(), {eager_bytes, 1});
  const Peer peer = introduce(link);
  const View all = link.near.view(first_bytes(eager_bytes));
  const MessageOptions on_stream{.stream = link.stream.cuda()};
  const gpu::Graph graph(link.stream, [&] { peer.send(all.slice(0, 0, 100), on_stream); });
  gpu::Stall stall(link.stream);
  peer.send(all.slice(0, 0, 10), on_stream);
  graph.launch(link.stream);
  peer.send(all.slice(0, 0, 20), on_stream);
  graph.launch(link.stream);
  stall.release();
  for (const std::size_t size : {10, 100, 20, 100}) {
    EXPECT_TRUE(same_bytes(receive_at(link.far, eager_bytes), std::span(link.near_model).first(size)));
  }
}

TEST_P(GraphMessage, ASendWithoutAStreamDoesNotOvertakeOneThatWaitsForItsStream) {
  StreamedLink link(GetParam(), {eager_bytes, 1});
  const Peer peer = introduce(link);
  const View all = link.near.view(first_bytes(eager_bytes));
  const MessageOptions on_stream{.stream = link.stream.cuda()};
  const gpu::Graph graph(link.stream, [&] { peer.send(all, on_stream); });
  gpu::Stall stall(link.stream);
  peer.send(all.slice(0, 0, 10), on_stream);
  const Transfer second = peer.send(all.slice(0, 0, 20), {.after = After{}});
  EXPECT_THROW(second.wait(moment), Timeout);
  stall.release();
  for (const std::size_t size : {10, 20}) EXPECT_EQ(receive_at(link.far, eager_bytes).size(), size);
}

TEST_P(GraphMessage, AReceiveQueuedBehindAReplayKeepsItsPlace) {
  StreamedLink link(GetParam(), {eager_bytes, 1});
  const Peer peer = introduce(link);
  const View halves = link.near.view(tensor_at(0, {2, eager_bytes / 2}));
  const MessageOptions on_stream{.stream = link.stream.cuda()};
  const gpu::Graph graph(link.stream, [&] { peer.recv(halves.select(0, 0), on_stream); });
  gpu::Stall stall(link.stream);
  graph.launch(link.stream);
  const Transfer second = peer.recv(halves.select(0, 1), on_stream);
  stall.release();
  send_from(link.far, 10);
  send_from(link.far, 20);
  EXPECT_TRUE(succeeds(second));
  EXPECT_EQ(second.nbytes(), 20U);
}

TEST_P(GraphMessage, APeersDeathEndsTheReplayThatWaits) {
  StreamedLink link(GetParam(), {eager_bytes, 1});
  const Peer peer = introduce(link);
  const View buffer = link.near.view(first_bytes(eager_bytes));
  std::vector<Transfer> transfers;
  const gpu::Graph graph(link.stream, [&] {
    transfers = {peer.recv(buffer, {.stream = link.stream.cuda()}),
                 peer.send(buffer, {.stream = link.stream.cuda()})};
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

INSTANTIATE_WIRED(Gpu, GraphMessage, gpu_wirings_between_processes());

}  // namespace
}  // namespace peerlane::test
