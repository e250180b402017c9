#pragma once

#include <unordered_map>

#include "peers/roster.hpp"
#include "shares/lessee.hpp"
#include "shares/share.hpp"
#include "sync/watcher.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::shares {

/// The shares of a context: answers peers that open them, and ends them.
class Shelf {
 public:
  Shelf(const peers::Identity& self, peers::Roster& roster, os::Reactor& reactor, os::ThreadPool& cleaners,
        sync::Watcher& watcher);

  /// Gives the share's id. It takes effect after `prerequisites`, and is revoked at `expiry`.
  std::uint64_t add(Listing listing, sync::Prerequisites prerequisites, os::Deadline expiry);

  /// Throws `Revoked` unless that share is there to be opened.
  void check_live(std::uint64_t id) const;

  /// A share that the peer has opened. Throws otherwise.
  std::shared_ptr<Share> opened_by(const peers::Peer& peer, std::uint64_t id) const;

  // These return once nobody can touch the memory, and say whether there was anything to revoke.
  // At the deadline they throw `StillInUse`, and the shares go on draining.
  bool revoke(std::uint64_t id, os::Deadline deadline);
  bool revoke_named(const std::string& name, os::Deadline deadline);
  bool revoke_all_of(const Region& region, os::Deadline deadline);
  bool revoke_all(os::Deadline deadline);

  /// Waits for no peer, and for this side's serving threads until `deadline`. What cannot end by then goes on
  /// draining. It may run the application's deleters.
  void revoke_soon(std::uint64_t id, os::Deadline deadline = {});

  /// Refuses new shares, and begins to revoke the others.
  void close();

  /// Recalls all that peers on other machines hold, and grants them no more. True once none that is still
  /// connected can be touching memory; repeat it until then.
  bool dismiss_lessees();

 private:
  using Shares = std::vector<std::shared_ptr<Share>>;

  void on_open(const peers::SharedPeer& peer, const wire::Open& open);
  void on_post(peers::Peer& peer, const wire::Post& post) const;
  void stop_awaiting(const std::string& name, const Asker& asker);
  void on_loss(const peers::Peer& peer);
  void take_effect(Share& share, const std::optional<os::Failure>& failure);
  void answer(Share& share, const Asker& asker);
  const GrantedLease* grant(Share& share, const peers::SharedPeer& peer, bool offered);
  std::shared_ptr<Lessee> lessee_of(const peers::Peer& peer) const;
  std::shared_ptr<Share> find(std::uint64_t id) const;
  std::shared_ptr<Share> find_live(const std::string& name) const;

  template <class Select>
  bool revoke_selected(os::Deadline deadline, Select&& select);
  void shut(Share& share);
  bool try_to_remove(Share& share);
  void remove_later(std::uint64_t id, os::Deadline when);
  /// Ends a lost peer's grant: now, or once it has left its lease.
  void retire_grant(Share& share, std::uint64_t session);

  const peers::Identity& self_;
  const peers::Roster& roster_;
  os::Reactor& reactor_;
  os::ThreadPool& cleaners_;
  sync::Watcher& watcher_;

  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Share>> shares_;
  /// A name has one live share at most, but earlier ones may still be draining.
  std::multimap<std::string, std::shared_ptr<Share>> by_name_;
  std::multimap<std::string, Asker> awaited_names_;
  std::map<std::uint64_t, std::shared_ptr<LeaseTable>> lease_tables_;  ///< By session.
  std::map<std::uint64_t, std::shared_ptr<Lessee>> lessees_;           ///< By session.
  std::uint64_t shares_made_ = 0;
  bool has_dismissed_lessees_ = false;
  bool closed_ = false;
};

}  // namespace peerlane::shares
