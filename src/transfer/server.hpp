#pragma once

#include <map>

#include "peers/roster.hpp"
#include "shares/shelf.hpp"

namespace peerlane::transfer {

/// The owner's end of served transfers. A link has a thread while it is busy, and otherwise only a place
/// among the control thread's descriptors.
class Server {
 public:
  Server(peers::Roster& roster, shares::Shelf& shelf, os::Reactor& reactor, os::ThreadPool& threads,
         os::Duration patience);

  /// Serves what the peer asks on this socket, until either is gone. Does not block.
  void adopt(const peers::SharedPeer& peer, Lane lane, os::SharedFd socket);

 private:
  class Session;

  void park(const std::shared_ptr<Session>& session);

  shares::Shelf& shelf_;
  os::Reactor& reactor_;
  os::ThreadPool& threads_;
  os::Duration patience_;
  std::mutex mutex_;
  std::map<const peers::Peer*, std::vector<std::weak_ptr<const os::Fd>>> sockets_;
};

}  // namespace peerlane::transfer
