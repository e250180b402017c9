#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <random>

#include "bench/machine.hpp"
#include "bench/memory.hpp"
#include "bench/pattern.hpp"
#include "bench/second_process.hpp"
#include "latency/latency.hpp"
#include "peerlane/error.hpp"

namespace peerlane::cli {
namespace {

constexpr Seconds patience{30};
constexpr int most_warm_up_rounds = 10000;

/// The first message, which tells the second process what is to come.
struct Agenda {
  std::uint64_t bytes = 0;
  std::int64_t rounds = 0;

  Tensor tensor() { return {.data = this, .shape = {sizeof *this}}; }
};

/// Ordinary memory, registered once.
struct Buffer {
  Buffer(Context& context, std::uint64_t size)
      : view(context.register_memory(
            allocate(context, {"the message", {static_cast<std::int64_t>(size)}, DType::uint8}, {}))),
        bytes(bytes_of(view.tensor())) {}

  Region view;
  std::span<std::byte> bytes;
};

}  // namespace

LatencyResult measure_host_latency(const PingPong& ping_pong) {
  const SecondProcess second({"latency", "--echo"});
  Context context;
  ConnectOptions options{.timeout = patience};
  if (ping_pong.lane) options.lanes = {*ping_pong.lane};
  const Peer peer = context.connect(second.read_address(), options);

  const int warm_up = std::min(ping_pong.repeat, most_warm_up_rounds);
  Agenda agenda{ping_pong.bytes, warm_up + ping_pong.repeat};
  peer.send(agenda.tensor()).wait(patience);

  const Buffer out(context, ping_pong.bytes);
  const Buffer in(context, ping_pong.bytes);
  const Pattern pattern(std::random_device{}(), 0);
  pattern.write(0, out.bytes);
  // Only the head changes and is checked in each round, because that is timed too.
  const std::span<std::byte> head = out.bytes.first(std::min(out.bytes.size(), sizeof(std::uint64_t)));

  Samples samples;
  samples.times.resize(agenda.rounds);
  std::optional<Transfer> received;
  auto last = std::chrono::steady_clock::now();
  for (std::int64_t round = 0; round < agenda.rounds; ++round) {
    pattern.write(round * sizeof(std::uint64_t), head);
    const Transfer sent = peer.send(out.view);
    received = peer.recv(in.view);
    sent.wait();
    received->wait();
    if (std::memcmp(in.bytes.data(), head.data(), head.size()) != 0) {
      throw Error(fmt::format("message {} came back with wrong bytes", round));
    }
    const auto now = std::chrono::steady_clock::now();
    samples.times[round] = Seconds(now - last) / 2;
    last = now;
  }
  if (!std::ranges::equal(in.bytes, out.bytes)) throw Error("the last message came back with wrong bytes");
  samples.times.erase(samples.times.begin(), samples.times.begin() + warm_up);

  const Machine machine = describe_machine(Device::cpu());
  return {.arrangement = "two processes",
          .hardware = fmt::format("{}, {} cores", machine.cpu, machine.cores),
          .bytes = ping_pong.bytes,
          .route = received->route(),
          .figures = {{"call to completion", std::move(samples)}}};
}

void echo_messages() {
  Context context({.listen = "local"});
  fmt::print("{}\n", context.address());
  std::fflush(stdout);
  const Peer peer = context.accept(patience);
  Agenda agenda;
  peer.recv(agenda.tensor()).wait(patience);

  const Buffer buffer(context, agenda.bytes);
  for (std::int64_t round = 0; round < agenda.rounds; ++round) {
    peer.recv(buffer.view).wait();
    peer.send(buffer.view).wait();
  }
  // The other side leaves first, so that its last receive cannot lose its peer.
  context.next_event(patience);
}

}  // namespace peerlane::cli
