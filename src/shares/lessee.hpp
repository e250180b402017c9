#pragma once

// Leases between the machines of an NVLink domain, which share no table and no pidfd: the owner's side.
//
// The holder keeps the turnstiles. The owner recalls a lease by message, and the holder answers once it has
// shut that turnstile and seen it empty. So that an idle holder can freeze or die at no cost, it also says
// when it rests, and then touches nothing until the owner has answered its wish to wake. That answer follows
// every earlier recall, so a holder that rests need not be waited for.

#include <mutex>
#include <set>

#include "peers/peer.hpp"
#include "shares/leases.hpp"

namespace peerlane::shares {

/// What an owner knows of one holder on another machine.
class Lessee : public std::enable_shared_from_this<Lessee> {
 public:
  explicit Lessee(const peers::SharedPeer& peer) : peer_(peer) {}

  std::unique_ptr<GrantedLease> grant(std::uint64_t share);

  void on(wire::Wake wake);
  void on(wire::Rest);
  void on(wire::Returned returned);

  /// Recalls every lease, later ones too, and lets the holder wake no more.
  void dismiss();
  /// True while it may be touching memory, and can still say when it has stopped.
  bool is_awaited() const;

 private:
  class Lease;

  void recall(std::uint64_t share);
  bool owes(std::uint64_t share) const;
  bool is_lost() const;
  template <class Message>
  void send(const Message& message) const;

  std::weak_ptr<peers::Peer> peer_;
  mutable std::mutex mutex_;  ///< Held while sending, since the order of the messages is the proof.
  bool awake_ = false;
  bool dismissed_ = false;
  std::set<std::uint64_t> owed_;
};

}  // namespace peerlane::shares
