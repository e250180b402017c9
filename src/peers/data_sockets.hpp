#pragma once

#include "peers/dialler.hpp"

namespace peerlane::peers {

/// Sockets for bulk data, beside a peer's control connection. The side that dialled that also dials these,
/// whichever side wants them, so only one of the two has to be reachable.
class DataSockets {
 public:
  /// Takes a socket on which the peer will ask for chunks. It must not block.
  using Serve = std::function<void(const SharedPeer&, Lane, os::SharedFd)>;

  DataSockets(Roster& roster, Dialler& dialler, os::ThreadPool& threads, os::Duration patience, Serve serve);

  /// A socket on which to ask the peer. Blocks.
  os::SharedFd open(const SharedPeer& peer, Lane lane);

  /// For the listener.
  void arrived(const SharedPeer& peer, const wire::Hello& hello, os::SharedFd socket);

 private:
  using Pending = std::shared_ptr<sync::Promise<os::SharedFd>>;
  using Key = std::pair<const Peer*, std::uint64_t>;

  void dial_for(const SharedPeer& peer, const wire::WantSocket& wish);
  Pending claim(const Key& key);

  Dialler& dialler_;
  os::Duration patience_;
  Serve serve_;
  std::mutex mutex_;
  std::map<Key, Pending> wanted_;
  std::uint64_t requests_made_ = 0;
};

}  // namespace peerlane::peers
