// Many messages, many threads and several peers at once.

#include <algorithm>
#include <atomic>
#include <future>

#include "support/conversation.hpp"

namespace peerlane::test {
namespace {

using MessageCrowds = ConversationTest;

Tensor tensor_of(Bytes& bytes) { return {.data = bytes.data(), .shape = {std::ssize(bytes)}}; }

TEST_P(MessageCrowds, EmptyMessagesFillTheWindowToo) {
  // No message can be kept in fewer bytes than its tag and its size.
  constexpr std::int64_t most = window / 16;
  const View empty = near().view(bytes_at(0, 0));
  std::int64_t count = 0;
  while (count <= most && !stays_pending(near().peer().send(empty))) ++count;
  EXPECT_LE(count, most);
}

constexpr int threads = 4;
constexpr int rounds = 40;

Bytes message_for(int thread, int round) {
  const std::int64_t size = round % 10 == 9 ? large : 1 + (round * 7919 + thread) % 30000;
  return random_bytes(size, thread * rounds + round);
}

/// Runs `work(thread)` on each of several threads, and adds up the results.
int sum_over_threads(const std::function<int(int)>& work) {
  std::vector<std::future<int>> workers;
  workers.reserve(threads);
  for (int thread = 0; thread < threads; ++thread)
    workers.push_back(std::async(std::launch::async, work, thread));
  int sum = 0;
  for (auto& worker : workers) sum += worker.get();
  return sum;
}

TEST_P(MessageCrowds, ThreadsTalkOnATagEach) {
  const auto talk = [](Site& site, const std::string& address) {
    const Peer peer = site.context.connect(address, {.timeout = patience});
    return sum_over_threads([&](int thread) {
      int right = 0;
      Bytes buffer(large);
      for (int round = 0; round < rounds; ++round) {
        Bytes message = message_for(thread, round);
        const Transfer sent = peer.send(tensor_of(message), {.tag = thread});
        const Transfer received = peer.recv(tensor_of(buffer), {.tag = thread});
        received.wait(patience);
        sent.wait(patience);
        right += same_bytes(std::span(buffer).first(received.nbytes()), message) ? 1 : 0;
      }
      return right;
    });
  };
  auto here = std::async(std::launch::async,
                         [&, address = far().site().address()] { return near().site().call(talk, address); });
  EXPECT_EQ(far().site().call(talk, near().context().address()), threads * rounds);
  EXPECT_EQ(here.get(), threads * rounds);
}

TEST_P(MessageCrowds, ThreadsThatShareATagGetEachMessageOnce) {
  std::vector<std::atomic<int>> arrivals(threads * rounds);
  auto intact = std::async(std::launch::async, sum_over_threads, [&](int /*thread*/) {
    int right = 0;
    Bytes buffer(large + 1);
    for (int round = 0; round < rounds; ++round) {
      const Transfer received = near().peer().recv(tensor_of(buffer));
      received.wait(patience);
      const int number = buffer.at(received.nbytes() - 1);
      ++arrivals.at(number);
      right += same_bytes(std::span(buffer).first(received.nbytes() - 1),
                          message_for(number / rounds, number % rounds))
                   ? 1
                   : 0;
    }
    return right;
  });
  far().site().call(
      [](Site& site, const std::string& address) {
        const Peer peer = site.context.connect(address, {.timeout = patience});
        sum_over_threads([&](int thread) {
          for (int round = 0; round < rounds; ++round) {
            Bytes message = message_for(thread, round);
            message.push_back(thread * rounds + round);
            peer.send(tensor_of(message)).wait(patience);
          }
          return 0;
        });
      },
      near().context().address());
  EXPECT_EQ(intact.get(), threads * rounds);
  EXPECT_EQ(std::count(arrivals.begin(), arrivals.end(), 1), threads * rounds);
}

INSTANTIATE_WIRED(Host, MessageCrowds, host_message_wirings());

TEST(MessagePeers, BothSidesMayDialAndSendAtOnce) {
  for (const Lane lane : {Lane::local, Lane::shm, Lane::tcp}) {
    for (int round = 0; round < 10; ++round) {
      std::array contexts{Context({.lanes = {{lane}}}), Context({.lanes = {{lane}}})};
      const auto talk = [&](int side) {
        std::array messages{random_bytes(small, side), random_bytes(large, side), random_bytes(8, side)};
        // The handle is fetched anew, since the other side's connection may have come in between.
        const auto peer = [&] {
          return contexts[side].connect(contexts[1 - side].address(), {.timeout = patience});
        };
        for (Bytes& message : messages) peer().send(tensor_of(message));
        for (const Bytes& message : messages) {
          Bytes buffer(message.size());
          EXPECT_TRUE(succeeds(peer().recv(tensor_of(buffer))));
          EXPECT_TRUE(same_bytes(buffer, random_bytes(std::ssize(message), 1 - side)));
        }
        peer().flush(patience);
      };
      auto other = std::async(std::launch::async, talk, 1);
      talk(0);
      other.get();
      ASSERT_FALSE(HasFailure()) << to_string(lane) << ", round " << round;
    }
  }
}

TEST(MessagePeers, EachPeerHasItsOwnTags) {
  Context hub;
  std::array<Context, 2> spokes;
  std::array messages{random_bytes(small, 0), random_bytes(small, 1)};
  std::vector<Peer> peers;
  for (const int index : {0, 1}) {
    spokes[index].connect(hub.address()).send(tensor_of(messages[index])).wait(patience);
    peers.push_back(hub.accept(patience));
  }
  for (const int index : {1, 0}) {
    Bytes buffer(small);
    ASSERT_TRUE(succeeds(peers[index].recv(tensor_of(buffer))));
    EXPECT_TRUE(same_bytes(buffer, messages[index]));
  }
}

}  // namespace
}  // namespace peerlane::test
