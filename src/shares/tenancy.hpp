#pragma once

// The holder's side of leases between machines. lessee.hpp has the scheme.

#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "peers/peer.hpp"
#include "shares/fabric_reach.hpp"
#include "shares/leases.hpp"

namespace peerlane::shares {

/// The leases that one owner on another machine has granted.
class Tenancy : public std::enable_shared_from_this<Tenancy> {
 public:
  /// Keeps this side awake. A lease may be entered only while there is one.
  using Claim = std::shared_ptr<const void>;

  /// Call it on the control thread.
  Tenancy(const peers::SharedPeer& owner, os::Reactor& reactor) : owner_(owner), reactor_(reactor) {}

  HeldLease lease(std::uint64_t share);

  /// Takes a round trip if this side was resting. Null if the owner has not answered within a moment of
  /// being asked, or if the tenancy has ended.
  Claim claim();

  void on(wire::Awake awake);
  void on(wire::Recall recall);

  /// Shuts every lease, later ones too, and rests as soon as they are empty.
  void end();
  /// The owner is lost, so there is nobody to tell anything.
  void abandon();
  /// True once the owner has been told that nothing is touched, or can be told no more.
  bool is_resting() const;

  FabricReach reach;

 private:
  using Turnstiles = std::map<std::uint64_t, std::shared_ptr<sync::Turnstile>>;

  void review_at(os::Deadline when);
  void review();

  std::weak_ptr<peers::Peer> owner_;
  os::Reactor& reactor_;
  const std::thread::id control_thread_ = std::this_thread::get_id();
  const Claim claims_ = std::make_shared<char>();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Turnstiles open_;
  Turnstiles recalled_;
  bool resting_ = true;
  bool ended_ = false;
  /// The answer to an earlier wish to wake says nothing of a later one.
  std::uint64_t wakes_asked_ = 0;
  std::uint64_t wakes_granted_ = 0;
  os::Deadline last_wake_asked_{};
  os::Deadline last_claimed_{};
  os::Deadline last_recalled_{};
  os::Reactor::Timer timer_{};
};

}  // namespace peerlane::shares
