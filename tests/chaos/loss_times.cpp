#include "chaos/loss_times.hpp"

#include <fmt/core.h>

#include <future>

#include "chaos/dice.hpp"
#include "support/link.hpp"
#include "support/network.hpp"

namespace peerlane::test::chaos {
namespace {

using Clock = std::chrono::steady_clock;

/// From the signal, which is earlier than a killed process's exit.
Seconds time_to_report(const Settings& settings, Lane lane, void (Process::*strike)(), Dice& dice) {
  const Memory memory = lane == Lane::cuda_ipc ? Memory::gpu : Memory::allocated;
  const Options options{
      .listen = settings.apart ? "auto" : "local", .lanes = {{lane}}, .peer_timeout = peer_timeout};
  FarSite victim(Place::fresh_process, memory, options);
  Site survivor(memory, options);
  const Selection bytes = tensor_at(0, {64 * kib});
  const View far = survivor.context.open(victim.share(bytes), patience);
  survivor.context.copy(survivor.view(bytes), far).wait(patience);

  auto reported = std::async(std::launch::async, [&] {
    survivor.context.next_event(patience).value();
    return Clock::now();
  });
  // Anywhere between two heartbeats.
  dice.sleep_up_to(peer_timeout / 8);
  const Clock::time_point struck = Clock::now();
  (victim.process().*strike)();
  return reported.get() - struck;
}

std::string summary(std::vector<Seconds> times) {
  std::ranges::sort(times);
  return fmt::format("median {:7.1f} ms, longest {:7.1f} ms of {}", times[times.size() / 2] / 1ms,
                     times.back() / 1ms, times.size());
}

}  // namespace

void measure_loss(const Settings& settings) {
  std::optional<Network> network;
  if (settings.apart) network.emplace(Network::Shape{.rails = 2});
  std::vector<Lane> lanes{Lane::tcp};
  if (!settings.apart) lanes.push_back(Lane::shm);
  if (!settings.apart && settings.gpu) lanes.push_back(Lane::cuda_ipc);
  if (settings.rdma) lanes.push_back(Lane::rdma);

  Dice dice(settings.seed);
  fmt::print("From the signal to the \"lost\" event, with a peer_timeout of {} s\n", peer_timeout.count());
  for (const Lane lane : lanes) {
    const auto sample = [&](void (Process::*strike)(), std::size_t count) {
      std::vector<Seconds> times(count);
      for (Seconds& time : times) time = time_to_report(settings, lane, strike, dice);
      return summary(std::move(times));
    };
    fmt::print("{:9} killed: {}\n", to_string(lane), sample(&Process::kill, 30));
    fmt::print("{:9} frozen: {}\n", "", sample(&Process::freeze, 5));
  }
}

}  // namespace peerlane::test::chaos
