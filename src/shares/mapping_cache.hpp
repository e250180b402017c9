#pragma once

// Mapping a peer's memory takes longer than copying megabytes of it, and a plain tensor is a new region each
// time that it is sent. So the mappings of such a region outlive it, for a short while. They also keep the
// memory from being given back, so its owner remembers who may have them, and recalls them.

#include <span>

#include "shares/idle_cache.hpp"
#include "shares/import.hpp"

namespace peerlane::shares {

/// The mappings that this process keeps of memory that no region refers to. A mapping is counted: it ends
/// when the cache, every region and every running transfer have let it go.
class MappingCache {
 public:
  static constexpr std::size_t capacity = 256;
  static constexpr std::chrono::seconds idle_life{2};

  static MappingCache& of_process() { return os::per_process<MappingCache>(); }

  void keep(const peers::Peer& owner, const std::shared_ptr<Import>& import);

  void drop(const peers::Peer& owner, std::uint64_t offer);
  void drop_all_of(const peers::Peer& owner);
  void drop_replaced_by(const Import& newer);

 private:
  using Key = std::pair<const peers::Peer*, std::uint64_t>;

  IdleCache<Key, Import> imports_{capacity, idle_life};
};

/// The owner's side: the offers that peers may have in their caches. When one ends here, its peer is told.
class Loans {
 public:
  static Loans& of_process() { return os::per_process<Loans>(); }

  void add(const peers::SharedPeer& peer, const wire::Offer& offer);

  /// Ends those of the allocations that these segments lie in.
  void recall(const layout::Segments& segments);
  void drop_all_of(const peers::Peer& peer);

 private:
  class Loan;
  using Key = std::pair<std::uint64_t, std::uint64_t>;  ///< A session and an offer.

  IdleCache<Key, Loan> loans_{MappingCache::capacity, MappingCache::idle_life};
};

}  // namespace peerlane::shares
