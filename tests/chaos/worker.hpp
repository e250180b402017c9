#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <thread>

#include "chaos/member.hpp"

namespace peerlane::test::chaos {

/// All that one process does: its members, each of which lives for a while, closes and starts anew. A broken
/// promise is added to the tally.
class Worker {
 public:
  Worker(const Settings& settings, Board& board, int process, std::uint64_t seed);

  /// Asks the members to close for good. True once they have.
  bool finish();
  /// Finds the calls that have outlasted their own time limits.
  void look_for_hangs();

 private:
  struct Round {
    const char* job;
    std::chrono::steady_clock::time_point begun = std::chrono::steady_clock::now();
  };

  void live_and_restart(const std::stop_token& stop, int number, Dice dice);
  void live(const std::stop_token& stop, Member& member, int number, Dice& dice);
  void work_on_buffers(Member& member, const char* job, Dice dice,
                       const std::function<void(Buffer&, Dice&)>& round);
  /// Runs one round of a thread's job under watch.
  void watch(const char* job, const Member* member, const std::function<void()>& round);

  const Settings settings_;
  Board& board_;
  std::mutex mutex_;
  std::list<Round> rounds_;
  std::atomic<int> living_ = members_a_process;
  std::vector<std::jthread> lives_;
};

}  // namespace peerlane::test::chaos
