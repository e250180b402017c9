#include "chaos/worker.hpp"

#include <fmt/core.h>

#include "chaos/owner.hpp"
#include "chaos/taker.hpp"

namespace peerlane::test::chaos {
namespace {

using Clock = std::chrono::steady_clock;

/// Every pair has `tcp` in common, and half of the members have only the lanes of a network.
std::vector<Lane> draw_lanes(const Settings& settings, int number, Dice& dice) {
  std::vector<Lane> lanes{Lane::tcp};
  if (settings.rdma && !dice.one_in(3)) lanes.push_back(Lane::rdma);
  if (number % 2 == 0) lanes.insert(lanes.end(), {Lane::local, Lane::shm, Lane::cuda_ipc});
  return lanes;
}

void handle_next_event(Member& member) {
  const std::optional<Event> event = member.context.next_event(1s);
  if (!event || event->kind != Event::Kind::notice) return;
  member.notices.handle(*event);
  member.board.tally.add(Operation::notice);
}

}  // namespace

Worker::Worker(const Settings& settings, Board& board, int process, std::uint64_t seed)
    : settings_(settings), board_(board) {
  Dice dice(seed);
  for (int i = 0; i < members_a_process; ++i) {
    lives_.emplace_back(std::bind_front(&Worker::live_and_restart, this), process * members_a_process + i,
                        Dice(dice.seed()));
  }
}

bool Worker::finish() {
  for (std::jthread& life : lives_) life.request_stop();
  return living_ == 0;
}

void Worker::look_for_hangs() {
  const std::lock_guard lock(mutex_);
  for (const Round& round : rounds_) {
    if (Clock::now() - round.begun > 1.5 * patience)
      board_.tally.add_violation(fmt::format("{}: a call does not return", round.job));
  }
}

void Worker::live_and_restart(const std::stop_token& stop, int number, Dice dice) {
  while (!stop.stop_requested()) {
    watch("living", nullptr, [&] {
      Member member(settings_, board_, draw_lanes(settings_, number, dice));
      live(stop, member, number, dice);
    });
  }
  --living_;
}

void Worker::live(const std::stop_token& stop, Member& member, int number, Dice& dice) {
  std::vector<std::jthread> threads;
  threads.emplace_back([&] {
    while (!member.is_closing()) watch("handling events", &member, [&] { handle_next_event(member); });
  });
  for (int i = 0; i < stalls_a_member; ++i) {
    Stall* stall = &board_.stalls.at(number * stalls_a_member + i);
    threads.emplace_back([&, stall, seed = dice.seed()] {
      work_on_buffers(member, "offering", Dice(seed),
                      [&](Buffer& buffer, Dice& own) { make_offer(member, *stall, buffer, own); });
    });
    threads.emplace_back([&, seed = dice.seed()] {
      work_on_buffers(member, "taking", Dice(seed),
                      [&](Buffer& buffer, Dice& own) { take_offer(member, buffer, own); });
    });
  }
  const auto end = Clock::now() + dice.between(200ms, 8s);
  while (!stop.stop_requested() && Clock::now() < end) std::this_thread::sleep_for(20ms);
  watch("closing", nullptr, [&] { member.close(); });
}

void Worker::work_on_buffers(Member& member, const char* job, Dice dice,
                             const std::function<void(Buffer&, Dice&)>& round) {
  std::optional<Buffer> buffer;
  while (!member.is_closing()) {
    watch(job, &member, [&] {
      if (buffer && dice.one_in(40)) {
        buffer->check_poison();
        buffer.reset();
      }
      if (!buffer) buffer.emplace(member.context, settings_, board_.tally, dice);
      round(*buffer, dice);
    });
    dice.sleep_up_to(4ms);
  }
  if (buffer) watch(job, nullptr, [&] { buffer->check_poison(); });
}

void Worker::watch(const char* job, const Member* member, const std::function<void()>& round) {
  std::unique_lock lock(mutex_);
  const auto listed = rounds_.insert(rounds_.end(), {job});
  lock.unlock();
  try {
    round();
  } catch (const std::exception& error) {
    const bool is_for_closing = member != nullptr && member->is_closing() && typeid(error) == typeid(Error);
    if (!is_for_closing) {
      board_.tally.add_violation(fmt::format("{}: {}", job, error.what()));
      // Nothing can be relied on any more, and the supervisor is about to end the run.
      while (true) std::this_thread::sleep_for(1h);
    }
  }
  lock.lock();
  rounds_.erase(listed);
}

}  // namespace peerlane::test::chaos
