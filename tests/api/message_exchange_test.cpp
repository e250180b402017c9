// Two contexts of one process, where a message cannot go the usual way or nobody waits for it.

#include <algorithm>
#include <array>
#include <future>

#include "support/streamed_link.hpp"

namespace peerlane::test {
namespace {

struct Pairing {
  explicit Pairing(const Options& options = {}) : contexts{Context(options), Context(options)} {}

  std::array<Context, 2> contexts;
  std::array<Peer, 2> peers{contexts[0].connect(contexts[1].address()), contexts[1].accept(patience)};
};

Tensor tensor_of(Bytes& bytes) { return {.data = bytes.data(), .shape = {std::ssize(bytes)}}; }

TEST(MessageUnattended, EndsHoweverItIsAskedAbout) {
  Pairing pair;
  Bytes message(8, 1);
  Bytes buffer(8);
  const auto start = [&] {
    Transfer receive = pair.peers[1].recv(tensor_of(buffer));
    pair.peers[0].send(tensor_of(message)).wait(patience);
    return receive;
  };
  start().wait(patience);

  const Transfer polled = start();
  EXPECT_TRUE(eventually([&] { return polled.done(); }));

  const Transfer followed = start();
  EXPECT_TRUE(succeeds(pair.contexts[1].signal().post(1, {.after = {followed}})));

  const Transfer heard = pair.peers[1].recv(tensor_of(buffer));
  const auto ended = std::make_shared<std::promise<void>>();
  heard.on_done([ended] { ended->set_value(); });
  pair.peers[0].send(tensor_of(message));
  EXPECT_EQ(ended->get_future().wait_for(patience), std::future_status::ready);

  pair.peers[1].recv(tensor_of(buffer));
  pair.peers[0].send(tensor_of(message));
  EXPECT_TRUE(eventually([&] { return pair.contexts[1].stats().total.transfers == 5; }));
}

TEST(MessageUnattended, StillAnswersALargeSendThatDoesNotFit) {
  Pairing pair;
  Bytes message(100 * kib);
  Bytes buffer(8);
  pair.peers[0].send(tensor_of(buffer));
  pair.peers[1].recv(tensor_of(buffer)).wait(patience);
  const Transfer unasked = pair.peers[1].recv(tensor_of(buffer));
  EXPECT_TRUE(
      throws<Error>([&] { pair.peers[0].send(tensor_of(message)).wait(patience); }, {"does not fit"}));
}

using GpuMessageExchange = GpuTest;

TEST_F(GpuMessageExchange, ASendThatHoldsUpItsOwnSidesReceiveTimesOut) {
  for (const bool captured : {false, true}) {
    Pairing pair({.peer_timeout = 1s});
    Bytes message(100 * kib);
    Bytes buffer(8);
    const gpu::Stream stream;
    std::optional<Transfer> sent;
    const auto exchange = [&] {
      sent = pair.peers[0].send(tensor_of(message), {.stream = stream.cuda()});
      pair.peers[0].recv(tensor_of(buffer), {.stream = stream.cuda()});
    };
    std::optional<gpu::Graph> graph;
    captured ? graph.emplace(stream, exchange).launch(stream) : exchange();
    Bytes answer(8, 5);
    pair.peers[1].send(tensor_of(answer));
    EXPECT_TRUE(stream.finishes());
    EXPECT_TRUE(throws<Timeout>([&] { sent->wait(patience); }, {"sending first"}));
    graph.reset();
    pair.contexts[0].close(patience);
  }
}

using GpuOutboxHuge = GpuTest;

TEST_F(GpuOutboxHuge, BothSidesMayQueueMoreThanItHoldsWhileSendingFirst) {
  constexpr int rounds = 9;
  constexpr std::int64_t size = 32 * mib;
  Pairing pair;
  std::vector<Region> halves;
  const std::array<gpu::Stream, 2> streams;
  for (const int side : {0, 1}) {
    halves.push_back(pair.contexts[side].allocate({2, size}, DType::uint8, Device::cuda()));
    streams[side].set(halves[side].tensor().data, 1 + side, size);
  }

  std::vector<Transfer> transfers;
  {
    const gpu::Stall first(streams[0]);
    const gpu::Stall second(streams[1]);
    for (int round = 0; round < rounds; ++round) {
      for (const int side : {0, 1}) {
        const MessageOptions on_stream{.stream = streams[side].cuda()};
        transfers.push_back(pair.peers[side].send(halves[side].select(0, round % 2), on_stream));
        transfers.push_back(pair.peers[side].recv(halves[side].select(0, 1 - round % 2), on_stream));
      }
    }
  }
  for (const Transfer& transfer : transfers) EXPECT_TRUE(succeeds(transfer));
  for (const int side : {0, 1}) {
    Bytes last(size);
    halves[side].select(0, 1).read(std::as_writable_bytes(std::span(last)));
    EXPECT_EQ(std::ranges::count(last, 2 - side), size);
  }
}

}  // namespace
}  // namespace peerlane::test
