#pragma once

#include "peers/dialler.hpp"

namespace peerlane::peers {

/// Sockets for bulk data, beside a peer's control connection. The side that dialled that also dials these,
/// whichever side wants them, so only one of the two has to be reachable.
class DataSockets {
 public:
  struct Opened {
    os::SharedSocket socket;
    Lane lane;
    /// As the side that asks on it numbers them.
    std::uint64_t link;
  };

  /// Takes a socket on which the peer will ask for chunks. It must not block.
  using Serve = std::function<void(const SharedPeer&, const Opened&)>;

  DataSockets(Roster& roster, Dialler& dialler, os::ThreadPool& threads, os::Duration patience, Serve serve);

  /// A socket on which to ask the peer, for a link on that rail. Blocks, and meanwhile runs `idle` now and
  /// then.
  Opened open(const SharedPeer& peer, Rail& rail, const os::Task& idle);

  /// Has the peer end a link that this side has closed. Blocks until nothing that was sent on it can land any
  /// more, and throws `PeerLost` if the peer cannot say so.
  void drain(const SharedPeer& peer, std::uint64_t link);

  /// For the listener.
  void arrived(const SharedPeer& peer, const wire::Hello& hello, const os::SharedSocket& socket);

 private:
  using Pending = std::shared_ptr<sync::Promise<os::SharedSocket>>;
  using Key = std::pair<const Peer*, std::uint64_t>;

  void watch_over(const Peer& peer, Rail* rail, const os::SharedSocket& socket) const;
  Opened open_once(const SharedPeer& peer, Rail& rail, const os::Task& idle);
  os::SharedSocket have_dialled(const SharedPeer& peer, const Dialler::Errand& errand, const os::Task& idle);
  void dial_for(const SharedPeer& peer, const wire::WantSocket& wish);
  /// Sends a question about a link, and waits until it is answered or `give_up` says so.
  template <class Message>
  Pending ask(const SharedPeer& peer, const Message& question, const std::function<bool()>& give_up);
  void answer(const Key& key, std::optional<os::Failure> failure);

  Dialler& dialler_;
  os::Duration patience_;
  Serve serve_;
  std::atomic<std::uint64_t> links_made_ = 0;
  std::mutex mutex_;
  std::map<Key, Pending> asked_;
};

}  // namespace peerlane::peers
