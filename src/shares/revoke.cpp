// How a shelf ends shares: shut every way in, wait until all are empty, and only then let the memory go.

#include <fmt/core.h>

#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"
#include "shares/shelf.hpp"

namespace peerlane::shares {
namespace {

bool is_held_for_good(const Share& share) {
  return std::ranges::any_of(
      share.grants, [](const auto& grant) { return grant.second && grant.second->will_never_end(); });
}

}  // namespace

template <class Select>
bool Shelf::revoke_selected(os::Deadline deadline, Select&& select) {
  Shares draining;
  {
    const std::lock_guard lock(mutex_);
    select(draining);
    for (const auto& share : draining) shut(*share);
  }
  if (draining.empty()) return false;
  bool is_hopeless = false;
  os::poll_until(deadline, [&] {
    std::erase_if(draining, [&](const auto& share) { return try_to_remove(*share); });
    if (draining.empty()) return true;
    const std::lock_guard lock(mutex_);
    return is_hopeless =
               std::ranges::all_of(draining, [](const auto& share) { return is_held_for_good(*share); });
  });
  if (draining.empty()) return true;
  std::unique_lock lock(mutex_);
  for (const auto& share : draining) remove_later(share->id, os::Clock::now());
  const auto& grants = draining.front()->grants;
  const std::optional<std::uint64_t> session =
      grants.empty() ? std::nullopt : std::optional(grants.begin()->first);
  lock.unlock();
  if (is_hopeless) {
    throw StillInUse(
        "a peer on another machine was lost while it was using the memory over NVLink, and nothing here can "
        "tell that it has stopped. The memory stays alive; do not reuse it while that peer's process may "
        "live. To rule this out, leave cuda_ipc out of the lanes");
  }
  const peers::SharedPeer holder = session ? roster_.find_session(*session) : nullptr;
  throw StillInUse(fmt::format(
      "{} still uses the memory: it is in mid-copy and may be frozen, or a stream, graph or channel of its "
      "own holds it. The memory stays alive; repeat this call before reusing it, or end that peer's process",
      holder    ? holder->describe()
      : session ? "a peer that was lost"
                : "a peer"));
}

bool Shelf::revoke(std::uint64_t id, os::Deadline deadline) {
  return revoke_selected(deadline, [&](Shares& selected) {
    if (auto share = find(id)) selected.push_back(std::move(share));
  });
}

bool Shelf::revoke_named(const std::string& name, os::Deadline deadline) {
  return revoke_selected(deadline, [&](Shares& selected) {
    for (auto [named, end] = by_name_.equal_range(name); named != end; ++named)
      selected.push_back(named->second);
  });
}

bool Shelf::revoke_all_of(const Region& region, os::Deadline deadline) {
  return revoke_selected(deadline, [&](Shares& selected) {
    const auto is_of_region = [&](const Entry& entry) { return entry.region.get() == &region; };
    for (const auto& [id, share] : shares_) {
      if (std::ranges::any_of(share->listing.entries, is_of_region)) selected.push_back(share);
    }
  });
}

bool Shelf::revoke_all(os::Deadline deadline) {
  return revoke_selected(deadline, [&](Shares& selected) {
    for (const auto& [id, share] : shares_) selected.push_back(share);
  });
}

void Shelf::revoke_soon(std::uint64_t id, os::Deadline deadline) {
  std::unique_lock lock(mutex_);
  const auto share = find(id);
  if (!share) return;
  shut(*share);
  lock.unlock();
  os::poll_until(deadline, [&] { return share->served.is_empty(); });
  if (try_to_remove(*share)) return;
  lock.lock();
  remove_later(id, os::Clock::now());
  lock.unlock();
}

void Shelf::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (const auto& [id, share] : shares_) shut(*share);
}

bool Shelf::dismiss_lessees() {
  const std::lock_guard lock(mutex_);
  has_dismissed_lessees_ = true;
  for (const auto& [session, lessee] : lessees_) lessee->dismiss();
  return std::ranges::none_of(lessees_, [](const auto& entry) { return entry.second->is_awaited(); });
}

void Shelf::shut(Share& share) {
  share.served.shut();
  for (const auto& [session, lease] : share.grants) {
    if (lease) lease->revoke();
  }
  for (const Asker& asker : std::exchange(share.askers, {})) answer(share, asker);
}

bool Shelf::try_to_remove(Share& share) {
  std::vector<Entry> dropped_after_unlocking;
  const std::lock_guard lock(mutex_);
  std::erase_if(share.grants, [](const auto& grant) { return !grant.second || grant.second->has_ended(); });
  if (!share.grants.empty() || !share.served.is_empty()) return false;
  const os::OrderedByPeer after_leases{};
  if (shares_.erase(share.id) == 0) return true;
  if (share.listing.name) {
    auto named = by_name_.lower_bound(*share.listing.name);
    while (named->second.get() != &share) ++named;
    by_name_.erase(named);
  }
  reactor_.cancel(share.timer);
  dropped_after_unlocking.swap(share.listing.entries);
  return true;
}

void Shelf::remove_later(std::uint64_t id, os::Deadline when) {
  const auto share = find(id);
  if (!share) return;
  reactor_.cancel(share->timer);
  share->timer = reactor_.at(when, [this, share] {
    {
      const std::lock_guard lock(mutex_);
      shut(*share);
    }
    // The application's deleters may block, which the control thread must not.
    const auto try_again = [this, share] {
      const std::lock_guard lock(mutex_);
      if (!is_held_for_good(*share))
        remove_later(share->id, os::Clock::now() + std::chrono::milliseconds(50));
    };
    cleaners_.submit(
        [this, share, try_again] {
          if (!try_to_remove(*share)) try_again();
        },
        [&](const os::Failure&) { try_again(); });
  });
}

void Shelf::retire_grant(Share& share, std::uint64_t session) {
  const auto grant = share.grants.find(session);
  if (grant == share.grants.end()) return;
  GrantedLease* lease = grant->second.get();
  if (lease != nullptr) lease->revoke();
  if (lease == nullptr || lease->has_ended()) return void(share.grants.erase(grant));
  if (lease->will_never_end()) return;
  // A lost peer may only be frozen, so its lease stays for `revoke` to wait on. But the share may never be
  // revoked, and the lease holds the peer's table and its pidfd.
  reactor_.at(os::Clock::now() + std::chrono::milliseconds(100), [this, id = share.id, session] {
    const std::lock_guard lock(mutex_);
    if (const auto standing = find(id)) retire_grant(*standing, session);
  });
}

}  // namespace peerlane::shares
