#include "transfer/serving/server.hpp"

#include "lanes/transport.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "transfer/serving/lane_exchanges.hpp"

namespace peerlane::transfer {
namespace {

constexpr std::size_t max_sockets_a_peer = 1024;
/// Going back to the control thread would add a hop to the next request.
constexpr std::chrono::seconds linger{1};

}  // namespace

class Server::Session {
 public:
  Session(const Server& server, peers::SharedPeer peer, const peers::DataSockets::Opened& opened,
          std::shared_ptr<sync::Outcome> end)
      : end_(std::move(end)),
        server_(server),
        peer_(std::move(peer)),
        lane_(opened.lane),
        socket_(opened.socket) {}
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  ~Session() {
    answerer_.reset();
    link_.reset();
    end_->settle();
  }

  int fd() const { return (link_ ? link_->channel().doorbell() : socket_->fd()).get(); }

  /// Serves requests until there is a lull. False if the link is gone.
  bool serve() {
    try {
      if (!link_) begin();
      while (link_->channel().wait(Link::Flow::in, os::Clock::now() + linger)) answerer_->answer_next();
      return true;
    } catch (const PeerLost&) {
      return false;
    } catch (const std::exception& error) {
      os::log(LogLevel::warning, "cannot serve peer {}: {}", peer_->name(), error.what());
      return false;
    }
  }

 private:
  void begin() {
    const os::Duration patience = server_.self_.peer_timeout;
    const os::Deadline deadline = os::Clock::now() + patience;
    const lanes::Transport::End end{
        .nics = server_.self_.nics, .patience = peer_->shorter_patience(patience), .give_up = [&] {
          return peer_->is_lost() || os::Clock::now() >= deadline;
        }};
    link_.emplace(lanes::transport(lane_).carry(socket_, end), peer_, patience);
    answerer_ = make_answerer(lane_, *link_, server_.shelf_);
  }

  std::shared_ptr<sync::Outcome> end_;
  const Server& server_;
  peers::SharedPeer peer_;
  Lane lane_;
  os::SharedSocket socket_;
  std::optional<Link> link_;
  std::unique_ptr<Answerer> answerer_;
};

Server::Server(const peers::Identity& self, peers::Roster& roster, shares::Shelf& shelf, os::Reactor& reactor,
               os::ThreadPool& threads)
    : self_(self), shelf_(shelf), reactor_(reactor), threads_(threads) {
  roster.on<wire::Drain>([this](const peers::SharedPeer& peer, wire::Drain wish) { drain(peer, wish.link); });
  roster.on_loss([this](const peers::SharedPeer& peer) {
    const std::lock_guard lock(mutex_);
    for (const auto& [number, adopted] : links_[peer.get()]) {
      if (const os::SharedSocket socket = adopted.socket.lock()) socket->shut();
    }
    links_.erase(peer.get());
  });
}

void Server::adopt(const peers::SharedPeer& peer, const peers::DataSockets::Opened& opened) {
  if (!peer->terms().common_lanes().has(opened.lane)) throw Unsupported("that lane is not allowed here");
  const std::lock_guard lock(mutex_);
  peer->throw_if_lost();
  auto& links = links_[peer.get()];
  std::erase_if(links, [](const auto& earlier) { return earlier.second.end->is_settled(); });
  if (links.size() >= max_sockets_a_peer) throw Unsupported("one peer has too many data connections");
  const auto end = std::make_shared<sync::Outcome>();
  if (!links.try_emplace(opened.link, Adopted{opened.socket, end}).second) wire::throw_malformed();
  park(std::make_shared<Session>(*this, peer, opened, end));
}

void Server::drain(const peers::SharedPeer& peer, std::uint64_t link) {
  const os::Task answer = [peer, link] { peer->send(wire::Drained{{link}}); };
  const std::lock_guard lock(mutex_);
  const auto& links = links_[peer.get()];
  const auto adopted = links.find(link);
  if (adopted == links.end()) return answer();
  if (const os::SharedSocket socket = adopted->second.socket.lock()) socket->shut();
  adopted->second.end->then(answer);
}

void Server::park(const std::shared_ptr<Session>& session) {
  reactor_.watch(session->fd(), [this, session] {
    reactor_.unwatch(session->fd());
    threads_.submit([this, session] {
      if (session->serve()) park(session);
    });
  });
}

}  // namespace peerlane::transfer
