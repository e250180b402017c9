#include "transfer/ledger.hpp"

#include "os/log.hpp"

namespace peerlane::transfer {

Ledger::Letters& Ledger::letters_for(const peers::Peer& peer, Lane lane, Bound bound) {
  const std::lock_guard lock(mutex_);
  const std::string& name = by_peer_.try_emplace(account_name(peer)).first->first;
  const auto [entry, is_new] = letters_.try_emplace({name, lane, bound});
  if (is_new) entry->second.lane = lane;
  return entry->second;
}

void Ledger::record(const Itinerary& itinerary, Seconds duration, bool failed, const Remarks& remarks) {
  // Books the legs that belong to an account as one transfer.
  const auto book = [&](Account& account, auto&& belongs) {
    Tally& tally = account.tally;
    std::uint64_t bytes = 0;
    bool fallback = remarks.has_fallback;
    for (const Leg& leg : itinerary.legs) {
      if (!belongs(leg)) continue;
      bytes += leg.bytes();
      fallback = fallback || leg.choice.fallback;
    }
    tally.fallbacks += fallback ? 1 : 0;
    ++(failed ? tally.failures : tally.transfers);
    if (failed) return;
    tally.bytes += bytes;
    account.busy += duration;
    account.timed_bytes += bytes;
    tally.average_bandwidth = static_cast<double>(account.timed_bytes) / account.busy.count();
    tally.peak_bandwidth = std::max(tally.peak_bandwidth, static_cast<double>(bytes) / duration.count());
  };
  const std::lock_guard lock(mutex_);
  book(total_, [](const Leg&) { return true; });
  for (const Lane lane : route::all_lanes) {
    const auto is_on_lane = [&](const Leg& leg) {
      return remarks.lane_for(leg.choice.lane, leg.bytes()) == lane;
    };
    if (std::ranges::any_of(itinerary.legs, is_on_lane)) book(by_lane_[lane], is_on_lane);
  }
  for (const peers::SharedPeer& peer : itinerary.peers) {
    book(by_peer_[account_name(*peer)], [&](const Leg& leg) { return leg.peer == peer; });
  }
}

void Ledger::record(const peers::Peer& peer, Lane lane, std::uint64_t bytes, bool failed) {
  const std::lock_guard lock(mutex_);
  for (Account* account : {&total_, &by_lane_[lane], &by_peer_[account_name(peer)]}) {
    ++(failed ? account->tally.failures : account->tally.transfers);
    account->tally.bytes += failed ? 0 : bytes;
  }
}

void Ledger::mention(const std::string& fallback) {
  constexpr std::size_t most_remembered = 4096;
  {
    const std::lock_guard lock(mutex_);
    if (mentioned_.size() == most_remembered) mentioned_.clear();
    if (!mentioned_.insert(fallback).second) return;
  }
  os::log(LogLevel::warning, "a copy takes a slower path, {}", fallback);
}

const std::string& Ledger::account_name(const peers::Peer& peer) const {
  constexpr std::size_t most_named = 1 << 16;
  static const auto* const others = new std::string("others");
  const std::string& name = peer.name();
  return by_peer_.size() < most_named || by_peer_.contains(name) ? name : *others;
}

Stats Ledger::stats() const {
  const std::lock_guard lock(mutex_);
  Stats stats{total_.tally, {}, {}, {}};
  for (const auto& [lane, account] : by_lane_) stats.by_lane[lane] = account.tally;
  for (const auto& [peer, account] : by_peer_) {
    if (account.tally.transfers + account.tally.failures > 0) stats.by_peer[peer] = account.tally;
  }
  for (const auto& [key, letters] : letters_) {
    const std::uint64_t count = letters.count;
    const std::uint64_t bytes = letters.bytes;
    if (count == 0) continue;
    for (Tally* tally :
         {&stats.total, &stats.by_lane[letters.lane], &stats.by_peer[std::get<std::string>(key)]}) {
      tally->transfers += count;
      tally->bytes += bytes;
    }
  }
  return stats;
}

}  // namespace peerlane::transfer
