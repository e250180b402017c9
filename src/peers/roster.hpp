#pragma once

#include <functional>
#include <map>

#include "peers/identity.hpp"
#include "peers/peer.hpp"

namespace peerlane::peers {

/// The peers of a context: hands their messages to those who asked, keeps heartbeats going, and reports loss.
/// Handlers run on the control thread, and are all set before the first peer comes.
class Roster {
 public:
  using PeerHandler = std::function<void(const SharedPeer&)>;

  Roster(const Identity& self, os::Reactor& reactor);

  /// A handler that throws drops the peer.
  template <class Message, class Handler>
  void on(Handler handler) {
    handlers_[Message::type] = [handler](const SharedPeer& peer, const wire::Frame& frame) {
      handler(peer, wire::from_frame<Message>(frame));
    };
  }
  void on_loss(PeerHandler handler) { loss_handlers_.push_back(std::move(handler)); }

  /// Runs for a peer with each round of heartbeats, and whenever it has lost a strand.
  void on_beat(PeerHandler handler) { beat_handler_ = std::move(handler); }

  /// Before a handshake. Throws `Unsupported` if there are too many connections.
  void check_room() const;

  /// Takes over a socket whose handshake is complete.
  SharedPeer add(Terms terms, const os::SharedSocket& socket);
  /// A further strand. Call it on the control thread.
  void attach(const SharedPeer& peer, const SharedStrand& strand);

  /// Two contexts may have several connections. This gives the newest live one that suits, or null.
  SharedPeer find(const wire::ContextId& context, const std::function<bool(const Terms&)>& suits = {}) const;
  std::vector<SharedPeer> find_all(const wire::ContextId& context) const;
  SharedPeer find_session(std::uint64_t session) const;
  std::vector<SharedPeer> all() const;

  /// True if that context has another connection whose loss has not been reported.
  bool is_listed_beside(const Peer& peer) const;

  /// The next peer that dialled this context's address; null at the deadline, or once closed.
  SharedPeer accept(os::Deadline deadline);

  bool is_closed() const { return closed_; }

  /// Delivers what is still queued if it can, and drops every peer.
  void close();

 private:
  void read_from(const SharedPeer& peer, const SharedStrand& strand);
  void beat(const std::weak_ptr<Peer>& beating);
  static std::optional<wire::Frame> receive(const SharedPeer& peer, Strand& strand);
  void remove(const SharedPeer& peer);

  const Identity& self_;
  os::Reactor& reactor_;
  std::map<wire::Type, std::function<void(const SharedPeer&, const wire::Frame&)>> handlers_;
  std::vector<PeerHandler> loss_handlers_;
  PeerHandler beat_handler_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::multimap<wire::ContextId, SharedPeer> by_context_;
  std::map<std::uint64_t, SharedPeer> by_session_;
  std::deque<SharedPeer> unaccepted_;
  std::atomic<bool> closed_ = false;
};

}  // namespace peerlane::peers
