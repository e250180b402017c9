#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>

#include "peerlane/stats.hpp"
#include "transfer/status.hpp"

namespace peerlane::transfer {

/// Keeps a context's statistics, and sees that no fallback goes unmentioned.
class Ledger {
 public:
  /// Counts the small messages of one sender or receiver, under that one's lock rather than the ledger's.
  struct Letters {
    Lane lane;
    std::atomic<std::uint64_t> count = 0;
    std::atomic<std::uint64_t> bytes = 0;

    void add(std::uint64_t size) {
      constexpr auto relaxed = std::memory_order_relaxed;
      count.store(count.load(relaxed) + 1, relaxed);
      bytes.store(bytes.load(relaxed) + size, relaxed);
    }
  };

  enum class Bound { in, out };
  Letters& letters_for(const peers::Peer& peer, Lane lane, Bound bound);
  void record(const Itinerary& itinerary, Seconds duration, bool failed, const Remarks& remarks);
  /// A message that has no itinerary on this side. It takes no part in the bandwidth.
  void record(const peers::Peer& peer, Lane lane, std::uint64_t bytes, bool failed);

  /// Logs each kind of fallback once.
  void mention(const std::string& fallback);

  Stats stats() const;

 private:
  struct Account {
    Tally tally;
    Seconds busy{};
    std::uint64_t timed_bytes = 0;
  };

  /// So that peers which come and go do not fill the memory. Needs the lock.
  const std::string& account_name(const peers::Peer& peer) const;

  mutable std::mutex mutex_;
  Account total_;
  std::map<Lane, Account> by_lane_;
  std::map<std::string, Account> by_peer_;
  std::map<std::tuple<std::string, Lane, Bound>, Letters> letters_;
  std::set<std::string> mentioned_;
};

}  // namespace peerlane::transfer
