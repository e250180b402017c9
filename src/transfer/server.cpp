#include "transfer/server.hpp"

#include "cuda/gpu.hpp"
#include "lanes/transport.hpp"
#include "os/log.hpp"
#include "os/ordered_by_peer.hpp"
#include "os/trace.hpp"
#include "peerlane/error.hpp"
#include "transfer/far_trial.hpp"
#include "transfer/rdma_exchange.hpp"
#include "transfer/relay.hpp"
#include "transfer/served_view.hpp"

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
    link_.reset();
    end_->settle();
  }

  int fd() const { return (link_ ? link_->channel().doorbell() : socket_->fd()).get(); }

  /// Serves requests until there is a lull. False if the link is gone.
  bool serve() {
    try {
      if (!link_) begin();
      while (link_->channel().wait(Link::Flow::in, os::Clock::now() + linger)) {
        if (trial_) {
          link_->send(answer_trial(*trial_, link_->receive<wire::PatternRequest>()));
          continue;
        }
        const auto request = link_->receive<wire::ChunkRequest>();
        const os::TraceRange traced("serve a chunk");
        if (relay_) {
          answer_through_relay(request);
        } else if (request.bytes > wire::ChunkRequest::max_bytes) {
          wire::throw_malformed();
        } else if (lane_ == Lane::rdma && request.carriage != wire::Carriage::in_channel) {
          answer_by_rdma(*link_, request, [&](ServedView::Passes& passes) -> const ServedView& {
            passes = admit(request);
            return *view_;
          });
        } else {
          answer(request);
        }
        if (lane_ == Lane::rdma) count_work_requests(*link_);
      }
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
    if (lane_ == Lane::cuda_ipc) agree_on_relay();
  }

  void agree_on_relay() {
    const wire::Frame first = link_->receive_first_frame();
    if (first.type != wire::WantBuffer::type) {
      relay_ = Relay::accept(*link_, wire::from_frame<wire::RelayBuffer>(first)).relay;
      return;
    }
    const auto wish = wire::from_frame<wire::WantBuffer>(first);
    relay_ = Relay::propose(*link_, cuda::find_gpu_in_use(wish.gpu)).relay;
    if (!relay_ || wish.trial_milliseconds == 0) return;
    const os::Duration patience = std::chrono::milliseconds(wish.trial_milliseconds);
    trial_.emplace(relay_->gpu(), std::min(patience, link_->patience()), relay_->block());
  }

  void answer(const wire::ChunkRequest& request) {
    const bool is_get = request.direction == route::Direction::get;
    const Link::Flow flow = is_get ? Link::Flow::out : Link::Flow::in;
    wire::Verdict verdict;
    ServedView::Passes passes;
    try {
      passes = admit(request);
    } catch (const std::exception&) {
      verdict.failure = os::Failure::current();
    }
    if (is_get) link_->send(verdict);
    if (is_get && verdict.failure) return;

    std::uint64_t moved = 0;
    if (!verdict.failure) {
      const os::OrderedByPeer ordered{};
      moved = link_->move(flow, view_->operand(), {request.from, request.bytes},
                          [this] { return view_->is_revoked(); });
      if (moved < request.bytes) verdict.failure = shares::revoked_share();
    }
    // Before anything that waits for the peer without looking out for a revocation.
    passes.clear();
    link_->skip(flow, request.bytes - moved);
    link_->send(verdict);
  }

  void answer_through_relay(const wire::ChunkRequest& request) {
    wire::Verdict verdict;
    try {
      // Held until the GPU is done with the view, which does not depend on the peer.
      const ServedView::Passes passes = admit(request);
      const os::OrderedByPeer ordered{};
      const layout::Range range{request.from, request.bytes};
      request.direction == route::Direction::get ? relay_->pack(view_->operand(), range)
                                                 : relay_->unpack(view_->operand(), range);
    } catch (const std::exception&) {
      verdict.failure = os::Failure::current();
    }
    link_->send(verdict);
  }

  ServedView::Passes admit(const wire::ChunkRequest& request) {
    if (!request.targets.empty()) view_.emplace(server_.shelf_, *peer_, request);
    if (!view_ || !view_->answers(request)) wire::throw_malformed();
    const std::uint64_t size = view_->operand().sequence.bytes();
    if (request.from > size || request.bytes > size - request.from)
      throw AccessDenied("the chunk lies outside the view");
    return view_->enter();
  }

  std::shared_ptr<sync::Outcome> end_;
  const Server& server_;
  peers::SharedPeer peer_;
  Lane lane_;
  os::SharedSocket socket_;
  std::optional<Link> link_;
  std::optional<Relay> relay_;
  std::optional<probe::PatternBuffer> trial_;
  std::optional<ServedView> view_;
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
