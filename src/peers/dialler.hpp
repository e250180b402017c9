#pragma once

#include "peers/call.hpp"
#include "peers/roster.hpp"
#include "sync/requests.hpp"

namespace peerlane::peers {

/// Makes connections. The dialling runs on a thread of the pool, so a caller's time limit does not end it.
class Dialler {
 public:
  Dialler(const Identity& self, Roster& roster, os::ThreadPool& threads)
      : self_(self), roster_(roster), threads_(threads) {}

  /// Dials unless a connection suits already. For a token any does; for an address, one that this side made
  /// by it, with the same lanes.
  SharedPeer connect(const wire::Ticket& ticket, route::LaneSet lanes, os::Deadline deadline);

  /// What a further socket is for.
  struct Errand {
    wire::Purpose purpose;
    Lane lane;
    std::uint64_t link = 0;
    /// A TCP rail. Without one it is a Unix socket.
    Rail* rail = nullptr;
  };

  /// One more authenticated socket to a peer that this side dialled. Blocks, and meanwhile runs `idle` now
  /// and then, on this thread.
  os::SharedSocket dial_again(const SharedPeer& peer, const Errand& errand, const os::Task& idle = {});

 private:
  /// Held by those who are dialling one context, or waiting to.
  struct Turn {
    std::mutex mutex;
    std::optional<os::Failure> unreachable;
  };

  SharedPeer dial(const wire::Ticket& ticket, route::LaneSet lanes);
  std::unique_ptr<Call> reach(const wire::Ticket& ticket);
  SharedPeer existing(const wire::Ticket& ticket, route::LaneSet lanes) const;
  std::shared_ptr<Turn> turn_for(const wire::ContextId& context);

  const Identity& self_;
  Roster& roster_;
  os::ThreadPool& threads_;
  sync::Requests<SharedPeer> dials_;
  std::mutex mutex_;
  std::map<wire::ContextId, std::weak_ptr<Turn>> turns_;
};

}  // namespace peerlane::peers
