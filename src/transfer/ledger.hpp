#pragma once

#include <map>
#include <mutex>
#include <set>

#include "peerlane/stats.hpp"
#include "transfer/itinerary.hpp"

namespace peerlane::transfer {

/// Keeps a context's statistics, and sees that no fallback goes unmentioned.
class Ledger {
 public:
  void record(const Itinerary& itinerary, Seconds duration, bool failed);

  /// Logs each kind of fallback once.
  void mention(const Route& fallback);

  Stats stats() const;

 private:
  struct Account {
    Tally tally;
    Seconds busy{};
  };

  mutable std::mutex mutex_;
  Account total_;
  std::map<Lane, Account> by_lane_;
  std::map<std::string, Account> by_peer_;
  std::set<std::string> mentioned_;
};

}  // namespace peerlane::transfer
