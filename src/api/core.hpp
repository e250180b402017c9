#pragma once

#include "channels/lifeline.hpp"
#include "messaging/inbox.hpp"
#include "messaging/post_office.hpp"
#include "peers/listener.hpp"
#include "peers/strand_keeper.hpp"
#include "shares/opener.hpp"
#include "shares/shelf.hpp"
#include "transfer/engine.hpp"
#include "transfer/serving/server.hpp"

namespace peerlane::detail {

/// The parts of a context, each after those that it uses. Handles keep it alive; once closed it is inert.
struct Core {
  explicit Core(const Options& resolved);
  Core(const Core&) = delete;
  Core& operator=(const Core&) = delete;
  /// A call that raced `close` may have left a task behind, which uses the parts.
  ~Core() { threads.retire(); }

  bool is_inherited() const { return fork_depth != os::fork_depth(); }
  void check_not_inherited() const;

  /// Throws if it is closed, or was inherited over a fork.
  void check_open() const;

  /// For calls whose time limit is the peer timeout by default.
  os::Deadline patient_deadline(TimeLimit timeout) const;

  /// Throws `StillInUse` at the deadline, and can be repeated.
  void close(os::Deadline deadline);

  const Options options;
  const unsigned fork_depth = os::fork_depth();
  std::atomic<bool> is_closed = false;
  std::mutex closing;

  peers::Identity identity{options};
  os::Reactor reactor;
  /// For tasks that block: dialling, and moving bytes over links.
  os::ThreadPool threads{"peerlane-io", os::ThreadPool::unbounded};
  sync::Watcher watcher;
  peers::Roster roster{identity, reactor};
  peers::Listener listener{identity, options, reactor, roster};
  peers::Dialler dialler{identity, roster, threads};
  peers::StrandKeeper strands{identity, roster, dialler, reactor, threads};
  shares::Shelf shelf{identity, roster, reactor, threads, watcher};
  shares::Opener opener{roster, reactor};
  transfer::Server server{identity, roster, shelf, reactor, threads};
  peers::DataSockets sockets{roster, dialler, threads, identity.peer_timeout,
                             std::bind_front(&transfer::Server::adopt, &server)};
  transfer::Client client{identity, options, roster, sockets, reactor, threads};
  transfer::Engine engine{options, watcher, &client};
  transfer::StreamOrder streams{engine, identity.peer_timeout};
  messaging::Inbox inbox{roster};
  messaging::PostOffice post_office{roster, {engine, streams, shelf, opener, threads}};
  sync::WeakList<sync::Signal> signals;
  channels::Lifelines channel_ends;
  const std::string address = listener.ticket_for(wire::Ticket::address);
};

}  // namespace peerlane::detail
