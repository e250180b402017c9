#pragma once

#include <map>

#include "peers/data_sockets.hpp"
#include "shares/shelf.hpp"

namespace peerlane::transfer {

/// The owner's end of served transfers. A link has a thread while it is busy, and otherwise only a place
/// among the control thread's descriptors.
class Server {
 public:
  Server(const peers::Identity& self, peers::Roster& roster, shares::Shelf& shelf, os::Reactor& reactor,
         os::ThreadPool& threads);

  /// Serves what the peer asks on this socket, until either is gone. Does not block.
  void adopt(const peers::SharedPeer& peer, const peers::DataSockets::Opened& opened);

 private:
  class Session;

  struct Adopted {
    std::weak_ptr<os::Socket> socket;
    /// Settles once nothing of the link is left.
    std::shared_ptr<sync::Outcome> end;
  };

  void park(const std::shared_ptr<Session>& session);
  void drain(const peers::SharedPeer& peer, std::uint64_t link);

  const peers::Identity& self_;
  shares::Shelf& shelf_;
  os::Reactor& reactor_;
  os::ThreadPool& threads_;
  std::mutex mutex_;
  /// By the asker's numbers.
  std::map<const peers::Peer*, std::map<std::uint64_t, Adopted>> links_;
};

}  // namespace peerlane::transfer
