#pragma once

#include "copier/copier.hpp"
#include "transfer/client.hpp"
#include "transfer/run.hpp"

namespace peerlane::transfer {

/// Starts transfers, once what they wait for is over, and sends each leg its way.
class Engine {
 public:
  /// Without a client it makes near copies only.
  Engine(int threads, bool strict, sync::Watcher& watcher, Client* client)
      : strict_(strict), watcher_(watcher), client_(client), threads_("peerlane-copy", threads) {}

  /// `transfer::prepare`, and what a fallback calls for: a log line, or under `strict` an error.
  Prepared prepare(std::span<const Pair> pairs);

  /// Without prerequisites, it waits for the current streams of its near memory.
  std::shared_ptr<Status> start(const Prepared& prepared, std::optional<sync::Prerequisites> after,
                                std::optional<std::string> notice);

  /// False if the transfer is still running at the deadline.
  bool wait(const Status& status, os::Deadline deadline);

  Stats stats() const { return ledger_.stats(); }

  /// Cancels every transfer and refuses new ones.
  void shut() { in_flight_.shut(); }

  /// After `shut`: waits until all have ended, and then ends the threads.
  bool drain(os::Deadline deadline);

 private:
  void launch(const std::shared_ptr<Run>& run);
  void start_leg(const Leg& leg, const sync::SharedWork& work);
  void start_reading(const Leg& leg, const sync::SharedWork& work);

  bool strict_;
  sync::Watcher& watcher_;
  Client* client_;
  Ledger ledger_;
  sync::Turnstile in_flight_;
  os::ThreadPool threads_;
  copier::Copier copier_{threads_, watcher_};
};

}  // namespace peerlane::transfer
