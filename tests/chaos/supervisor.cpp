#include "chaos/supervisor.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "chaos/worker.hpp"
#include "support/connections.hpp"
#include "support/network.hpp"
#include "support/process.hpp"

namespace peerlane::test::chaos {
namespace {

using Clock = std::chrono::steady_clock;
using Time = std::chrono::time_point<Clock, Seconds>;

/// This process's.
struct Resident {
  std::optional<SharedBoard> inherited_board;
  std::optional<Worker> worker;
};

Resident& resident() {
  static Resident only;
  return only;
}

void reset_one_connection(std::uint64_t seed) {
  const std::vector<os::Fd> all = connections();
  if (!all.empty()) reset(all[seed % all.size()]);
}

bool finish_worker() {
  std::optional<Worker>& worker = resident().worker;
  if (worker && worker->finish()) worker.reset();
  return !worker;
}

class Supervisor {
 public:
  explicit Supervisor(const Settings& settings) : settings_(settings), dice_(settings.seed) {}

  void run() {
    try {
      begin();
      inflict_faults();
      end();
      board_->tally.check_failures();
    } catch (const std::exception& error) {
      if (!board_->tally.has_violations()) board_->tally.add_violation(error.what());
    }
    fmt::print("{}", board_->tally.report());
    if (!board_->tally.has_violations()) return;
    fmt::print("FAILED with --seed {}\n", settings_.seed);
    std::fflush(stdout);
    // Threads may hang. The other processes end with this one.
    std::_Exit(EXIT_FAILURE);
  }

 private:
  struct Child {
    std::optional<Process> process;
    std::optional<Time> frozen_until;
    bool dies_frozen = false;
  };

  void begin() {
    if (settings_.apart) network_.emplace(Network::Shape{.rails = 2});
    resident().worker.emplace(settings_, *board_, 0, dice_.seed());
    for (Child& child : children_) start(child);
  }

  /// A short run goes on until it has had everything once.
  void inflict_faults() {
    const Time end = Clock::now() + settings_.duration;
    for (int turn = 0; Clock::now() < end || !board_->tally.lacking(settings_).empty(); ++turn) {
      if (Clock::now() > end + 2 * patience)
        throw std::runtime_error("these never succeeded: " + board_->tally.lacking(settings_));
      pass(dice_.between(50ms, 700ms));
      const int kinds = static_cast<int>(settings_.apart ? Fault::count : Fault::outage);
      inflict(static_cast<Fault>(turn < kinds ? turn : dice_.below(kinds)));
    }
  }

  void end() {
    while (std::ranges::any_of(children_, [](const Child& child) { return child.frozen_until.has_value(); }))
      pass(10ms);
    const auto has_finished = [](Child& child) {
      return child.process->call([] { return finish_worker(); });
    };
    while (!finish_worker() || !std::ranges::all_of(children_, has_finished)) pass(10ms);
    if (!eventually([] { return connections().empty(); }))
      throw std::runtime_error("sockets are left, though every context has closed");
    for (Child& child : children_) child.process.reset();
    if (testing::UnitTest::GetInstance()->Failed())
      throw std::runtime_error("a process did not exit cleanly");
  }

  void start(Child& child) {
    if (child.process) child.process->kill();
    child.process.emplace().call(
        [](const Settings& settings, int board, int process, std::uint64_t seed) {
          resident().worker.emplace(settings, *resident().inherited_board.emplace(board), process, seed);
        },
        settings_, board_.descriptor(), static_cast<int>(&child - children_.data()) + 1, dice_.seed());
  }

  void inflict(Fault fault) {
    Child& child = children_.at(dice_.below(std::ssize(children_)));
    while (child.frozen_until) pass(10ms);
    // So that a crash is not taken for this fault.
    look_after(child);
    const bool strikes_here = dice_.one_in(processes);
    switch (fault) {
      case Fault::kill:
        start(child);
        break;
      case Fault::short_freeze:
      case Fault::kill_frozen:
        freeze(child, dice_.between(1ms, peer_timeout / 2), fault == Fault::kill_frozen);
        break;
      case Fault::long_freeze:
        freeze(child, dice_.between(peer_timeout, 2 * peer_timeout), dice_.one_in(4));
        break;
      case Fault::reset_one:
        strikes_here
            ? reset_one_connection(dice_.seed())
            : child.process->call([](std::uint64_t seed) { reset_one_connection(seed); }, dice_.seed());
        break;
      case Fault::reset_all:
        strikes_here ? reset_all_connections() : child.process->call([] { reset_all_connections(); });
        break;
      default:
        cut_rails();
    }
    board_->tally.add(fault);
  }

  static void freeze(Child& child, Seconds time, bool dies_frozen) {
    child.process->freeze();
    child.frozen_until = Clock::now() + time;
    child.dies_frozen = dies_frozen;
  }

  /// One of the two, or both.
  void cut_rails() {
    network_->cut(0);
    if (dice_.one_in(2)) network_->cut(1);
    pass(dice_.between(10ms, 1.5 * peer_timeout));
    network_->mend();
  }

  /// Throws once a promise has been broken.
  void pass(Seconds time) {
    for (const Time end = Clock::now() + time; Clock::now() < end; std::this_thread::sleep_for(10ms)) {
      for (Child& child : children_) look_after(child);
      if (resident().worker) resident().worker->look_for_hangs();
      if (board_->tally.has_violations()) throw std::runtime_error("the run ends here");
    }
  }

  void look_after(Child& child) {
    if (child.frozen_until) {
      if (Clock::now() < *child.frozen_until) return;
      child.frozen_until.reset();
      child.dies_frozen ? start(child) : child.process->thaw();
    }
    child.process->call([] {
      if (resident().worker) resident().worker->look_for_hangs();
    });
  }

  const Settings settings_;
  Dice dice_;
  SharedBoard board_;
  std::optional<Network> network_;
  std::array<Child, processes - 1> children_;
};

}  // namespace

void supervise(const Settings& settings) { Supervisor(settings).run(); }

}  // namespace peerlane::test::chaos
