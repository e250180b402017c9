#include "peers/data_sockets.hpp"

#include "peerlane/error.hpp"

namespace peerlane::peers {
namespace {

constexpr std::chrono::milliseconds redial_pause{200};

/// Each takes a thread.
constexpr int max_dials_for_a_peer = 256;

/// Null where a link of that lane has a Unix socket.
Rail* tcp_rail_of(Peer& peer, Lane lane, std::uint16_t interface) {
  if (lane != Lane::tcp && peer.terms().distance != route::Distance::network) return nullptr;
  Rail* rail = peer.rails().tcp_rail(interface);
  if (rail == nullptr) wire::throw_malformed();
  return rail;
}

/// The TCP rail for the socket of a link on `rail`, or null for a Unix socket.
Rail* way_for(Peer& peer, Rail& rail) {
  if (rail.lane() == Lane::tcp) return &rail;
  if (peer.terms().distance != route::Distance::network) return nullptr;
  Rail* way = peer.rails().any_tcp_rail();
  if (way == nullptr) throw PeerLost("no IP interface reaches the peer, and setting up a link needs one");
  return way;
}

}  // namespace

DataSockets::DataSockets(Roster& roster, Dialler& dialler, os::ThreadPool& threads, os::Duration patience,
                         Serve serve)
    : dialler_(dialler), patience_(patience), serve_(std::move(serve)) {
  roster.on<wire::WantSocket>([this, &threads](const SharedPeer& peer, const wire::WantSocket& wish) {
    try {
      if (peer->dials_for_it >= max_dials_for_a_peer)
        throw Unsupported("one peer asks for too many data connections at once");
      threads.submit([this, peer, wish] { dial_for(peer, wish); });
      ++peer->dials_for_it;
    } catch (const Error&) {
      peer->send(wire::SocketAnswer{wish.link, os::Failure::current()});
    }
  });
  roster.on<wire::SocketAnswer>([this](const SharedPeer& peer, const wire::SocketAnswer& said) {
    answer({peer.get(), said.link}, said.failure);
  });
  roster.on<wire::Drained>([this](const SharedPeer& peer, wire::Drained drained) {
    answer({peer.get(), drained.link}, std::nullopt);
  });
}

DataSockets::Opened DataSockets::open(const SharedPeer& peer, Rail& rail, const os::Task& idle) {
  const os::Deadline deadline = os::Clock::now() + patience_;
  while (true) {
    try {
      return open_once(peer, rail, idle);
    } catch (const PeerLost&) {
      // An outage that the peer outlasts must not fail its transfers.
      const auto is_hopeless = [&] {
        return idle(), peer->is_lost() || rail.is_cut() || os::Clock::now() >= deadline;
      };
      if (peer->terms().distance != route::Distance::network ||
          os::poll_until(os::Clock::now() + redial_pause, is_hopeless))
        throw;
    }
  }
}

DataSockets::Opened DataSockets::open_once(const SharedPeer& peer, Rail& rail, const os::Task& idle) {
  const Dialler::Errand errand{wire::Purpose::dialler_asks, rail.lane(), ++links_made_, way_for(*peer, rail)};
  const os::SharedSocket socket =
      peer->terms().is_dialler ? dialler_.dial_again(peer, errand, idle) : have_dialled(peer, errand, idle);
  watch_over(*peer, errand.rail, socket);
  return {socket, errand.lane, errand.link};
}

void DataSockets::drain(const SharedPeer& peer, std::uint64_t link) {
  if (!ask(peer, wire::Drain{link}, [] { return false; })->is_settled())
    peer->drop("it did not end a data connection that had broken");
  peer->throw_if_lost();
}

void DataSockets::arrived(const SharedPeer& peer, const wire::Hello& hello, const os::SharedSocket& socket) {
  if (hello.purpose == wire::Purpose::dialler_asks) {
    watch_over(*peer, tcp_rail_of(*peer, hello.lane, hello.interface), socket);
    return serve_(peer, {socket, hello.lane, hello.link});
  }
  const std::lock_guard lock(mutex_);
  const auto asked = asked_.find({peer.get(), hello.link});
  if (asked != asked_.end()) asked->second->value = socket;
}

/// Heartbeats find a rail that is cut, but not one socket that a NAT has forgotten.
void DataSockets::watch_over(const Peer& peer, Rail* rail, const os::SharedSocket& socket) const {
  if (peer.terms().distance != route::Distance::network) return;
  rail->adopt(socket);
  os::break_when_silent(socket->fd(), peer.shorter_patience(patience_) / 2);
}

/// It waits to hear that the socket is being served, so that a `Drain` cannot come before its link.
os::SharedSocket DataSockets::have_dialled(const SharedPeer& peer, const Dialler::Errand& errand,
                                           const os::Task& idle) {
  const Rail* rail = errand.rail;
  const wire::WantSocket wish{errand.link, errand.lane,
                              rail != nullptr ? rail->plan.interface : std::uint16_t{}};
  const Pending pending = ask(peer, wish, [&] { return idle(), rail != nullptr && rail->is_cut(); });
  peer->throw_if_lost();
  if (pending->is_settled() && pending->failure()) pending->failure()->raise();
  if (!pending->is_settled() || !pending->value) throw PeerLost("the peer did not open a data connection");
  return pending->value;
}

void DataSockets::dial_for(const SharedPeer& peer, const wire::WantSocket& wish) {
  wire::SocketAnswer said{wish.link};
  try {
    Rail* rail = tcp_rail_of(*peer, wish.lane, wish.interface);
    const os::SharedSocket socket =
        dialler_.dial_again(peer, {wire::Purpose::listener_asks, wish.lane, wish.link, rail});
    watch_over(*peer, rail, socket);
    serve_(peer, {socket, wish.lane, wish.link});
  } catch (const Error&) {
    said.failure = os::Failure::current();
  }
  --peer->dials_for_it;
  peer->send(said);
}

template <class Message>
DataSockets::Pending DataSockets::ask(const SharedPeer& peer, const Message& question,
                                      const std::function<bool()>& give_up) {
  const Key key{peer.get(), question.link};
  auto pending = std::make_shared<sync::Promise<os::SharedSocket>>();
  std::unique_lock lock(mutex_);
  asked_[key] = pending;
  lock.unlock();
  peer->send(question);
  os::poll_until(os::Clock::now() + patience_,
                 [&] { return pending->is_settled() || peer->is_lost() || give_up(); });
  lock.lock();
  asked_.erase(key);
  return pending;
}

void DataSockets::answer(const Key& key, std::optional<os::Failure> failure) {
  const std::lock_guard lock(mutex_);
  if (const auto asked = asked_.extract(key)) asked.mapped()->settle(std::move(failure));
}

}  // namespace peerlane::peers
