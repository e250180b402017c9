#pragma once

#include <atomic>

#include <memory>
#include <mutex>

#include "os/process.hpp"
#include "peers/cord.hpp"
#include "route/route.hpp"
#include "sync/outcome.hpp"
#include "sync/weak_list.hpp"
#include "wire/frame.hpp"
#include "wire/ticket.hpp"

namespace peerlane::peers {

/// What the handshake established.
struct Terms {
  wire::ContextId context{};
  std::string name;
  /// Both ends derive these two. They authenticate data sockets and bind proofs to this connection.
  /// The dialler keeps the number's complement, since a context that dials itself has both ends.
  std::uint64_t session = 0;
  wire::Bits128 session_key{};
  /// The connection was made with a context's address rather than a token.
  bool by_address = false;
  /// This side dialled, and so dials all further sockets too.
  bool is_dialler = false;
  route::Distance distance = route::Distance::network;
  /// What this side asked for, and what is left of that if it encrypts.
  route::LaneSet wished_lanes;
  route::LaneSet own_lanes;
  route::LaneSet peer_lanes;
  os::Duration peer_patience{};
  std::uint64_t address_space = 0;
  /// 0 unless it is on this machine, and in sight.
  pid_t pid = 0;
  os::SharedFd pidfd;
  bool can_read_process = false;
  /// Both sides encrypt.
  bool is_encrypted = false;
  /// Between machines, the first is the one that the handshake took.
  std::vector<RailPlan> rails;
  /// Why none of them is of that lane.
  route::Obstacle against_rdma;

  route::LaneSet common_lanes() const { return own_lanes & peer_lanes; }
};

/// One connection to another context. Any thread may send; the control thread receives.
class Peer {
 public:
  Peer(Terms terms, os::Reactor& reactor);

  const Terms& terms() const { return terms_; }
  const std::string& name() const { return terms_.name; }
  Rails& rails() { return rails_; }

  /// Once its loss has been reported, this is no process, so that handles and events keep no descriptor.
  os::Process process() const;
  /// A link must find that it is broken before either side gives the other up.
  os::Duration shorter_patience(os::Duration own) const { return std::min(own, terms_.peer_patience); }
  /// Whether messages go through a queue pair at present.
  bool is_heard_by_rdma() const { return cord_.runs_on_rdma(); }

  /// Never blocks. Messages arrive in order, unless the peer is lost.
  template <class Message>
  void send(const Message& message) {
    send_frame(wire::to_frame(message));
  }

  /// Throws `Unsupported` if it has too many unread.
  void check_room_for_notice() const;
  void notify(const std::string& data);

  /// True if the peer has handled all that was sent before the call. False at the deadline, or once it is
  /// lost.
  bool confirm(os::Deadline deadline);

  /// It was lost because it closed its context.
  bool said_goodbye() const { return said_goodbye_; }
  bool is_lost() const { return loss_.is_settled(); }
  /// For a `Timeout`: its name, and how long it has been silent.
  std::string describe() const;
  /// Only once it is lost.
  const os::Failure& loss() const { return *loss_.failure(); }
  void throw_if_lost() const;

  /// Gives the peer up. The control thread then tells everybody.
  void drop(std::string_view cause);

  /// How a transfer fails that finds the peer gone.
  os::Failure lost_because(std::string_view cause) const;
  /// For a failure that its going would explain, and that may show before the loss does: a lease that it has
  /// shut, or a link that cannot be made.
  os::Failure loss_or(os::Failure otherwise) const;

  /// Keeps the first failure of a transfer, other than a cancellation, until `take_failure`.
  void note_failure(const os::Failure& failure);
  std::optional<os::Failure> take_failure();

  /// The transfers that have been started towards it.
  sync::WeakList<const sync::Outcome> transfers;
  /// It has sent messages, which can be received even after it is lost.
  std::atomic<bool> has_written = false;

  /// The data sockets that it has asked for, and that are still being dialled.
  std::atomic<int> dials_for_it = 0;

  /// The inbox's account of its events, under the inbox's lock.
  struct {
    std::int64_t waiting = 0;
    /// Since the peer was last told.
    std::int64_t taken = 0;
    bool has_gone = false;
  } unread;

 private:
  friend class Roster;
  friend class StrandKeeper;

  void send_frame(const wire::Frame& frame);
  void forget_process();

  Terms terms_;
  Rails rails_;
  Cord cord_;
  sync::Outcome loss_;
  std::atomic<bool> said_goodbye_ = false;
  // Counts of the frames that carry something for the application.
  std::atomic<std::uint64_t> sent_ = 0;
  std::atomic<std::uint64_t> asked_ = 0;
  std::atomic<std::uint64_t> confirmed_ = 0;
  std::atomic<std::uint64_t> handled_ = 0;
  std::atomic<std::int64_t> notices_unread_ = 0;

  mutable std::mutex mutex_;
  os::Process process_{terms_.pid, std::move(terms_.pidfd)};
  std::optional<os::Failure> noted_failure_;
};

using SharedPeer = std::shared_ptr<Peer>;

}  // namespace peerlane::peers
