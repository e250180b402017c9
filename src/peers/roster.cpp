#include "peers/roster.hpp"

#include "os/descriptors.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::peers {

using namespace std::chrono_literals;

namespace {

constexpr std::size_t max_connections = 1 << 14;
/// Peers that have come and gone with nobody accepting them, and have left messages.
constexpr std::ptrdiff_t max_departed = 1024;

}  // namespace

Roster::Roster(const Identity& self, os::Reactor& reactor) : self_(self), reactor_(reactor) {
  on<wire::Goodbye>([](const SharedPeer& peer, wire::Goodbye goodbye) {
    peer->confirmed_ = goodbye.handled;
    peer->said_goodbye_ = true;
    peer->drop("it closed its context");
  });
  on<wire::Flush>([](const SharedPeer& peer, wire::Flush flush) { peer->send(wire::Flushed{flush}); });
  on<wire::NoticesRead>(
      [](const SharedPeer& peer, wire::NoticesRead read) { peer->notices_unread_ -= read.cost; });
  on<wire::Flushed>([](const SharedPeer& peer, wire::Flushed flushed) {
    peer->confirmed_ = std::max(peer->confirmed_.load(), flushed.mark);
  });
}

void Roster::check_room() const {
  os::raise_descriptor_limit_in_time();
  const std::lock_guard lock(mutex_);
  if (by_session_.size() >= max_connections)
    throw Unsupported(fmt::format("a context has {} connections at most; use several", max_connections));
}

SharedPeer Roster::add(Terms terms, const os::SharedSocket& socket) {
  auto peer = std::make_shared<Peer>(std::move(terms), reactor_);
  Rail* first = peer->terms().distance == route::Distance::network ? peer->rails().all().front() : nullptr;
  for (Rail* rail : peer->rails().all()) {
    if (first != nullptr && rail != first && rail->lane() == Lane::tcp)
      rail->cut("it has not been reached yet");
  }
  const std::lock_guard lock(mutex_);
  if (closed_) throw Cancelled("the context was closed");
  attach(peer, std::make_shared<Strand>(socket, Lane::tcp, first));
  reactor_.post([this, beating = std::weak_ptr(peer)] { beat(beating); });
  by_context_.emplace(peer->terms().context, peer);
  by_session_.emplace(peer->terms().session, peer);
  if (peer->terms().by_address && !peer->terms().is_dialler) unaccepted_.push_back(peer);
  os::log(LogLevel::info, "peer {} has connected, with the lanes {}", peer->name(),
          to_string(peer->terms().common_lanes()));
  changed_.notify_all();
  return peer;
}

void Roster::attach(const SharedPeer& peer, const SharedStrand& strand) {
  if (!peer->is_lost()) peer->cord_.attach(strand, [this, peer, strand] { read_from(peer, strand); });
}

SharedPeer Roster::find(const wire::ContextId& context,
                        const std::function<bool(const Terms&)>& suits) const {
  const std::lock_guard lock(mutex_);
  for (auto [first, last] = by_context_.equal_range(context); last != first;) {
    const SharedPeer& peer = (--last)->second;
    if (!peer->is_lost() && (!suits || suits(peer->terms()))) return peer;
  }
  return nullptr;
}

std::vector<SharedPeer> Roster::find_all(const wire::ContextId& context) const {
  std::vector<SharedPeer> peers;
  const std::lock_guard lock(mutex_);
  for (auto [listed, end] = by_context_.equal_range(context); listed != end; ++listed)
    peers.push_back(listed->second);
  return peers;
}

SharedPeer Roster::find_session(std::uint64_t session) const {
  const std::lock_guard lock(mutex_);
  const auto found = by_session_.find(session);
  return found == by_session_.end() || found->second->is_lost() ? nullptr : found->second;
}

std::vector<SharedPeer> Roster::all() const {
  std::vector<SharedPeer> peers;
  const std::lock_guard lock(mutex_);
  for (const auto& [context, peer] : by_context_) peers.push_back(peer);
  return peers;
}

bool Roster::is_listed_beside(const Peer& peer) const {
  const std::lock_guard lock(mutex_);
  return by_context_.count(peer.terms().context) > 1;
}

SharedPeer Roster::accept(os::Deadline deadline) {
  std::unique_lock lock(mutex_);
  os::wait_until(changed_, lock, deadline, [&] { return !unaccepted_.empty() || closed_; });
  if (unaccepted_.empty() || closed_) return nullptr;
  SharedPeer peer = std::move(unaccepted_.front());
  unaccepted_.pop_front();
  return peer;
}

void Roster::close() {
  std::vector<SharedPeer> peers;
  {
    const std::lock_guard lock(mutex_);
    if (closed_.exchange(true)) return;
    for (const auto& [session, peer] : by_session_) peers.push_back(peer);
    changed_.notify_all();
  }
  for (const SharedPeer& peer : peers) peer->send(wire::Goodbye{peer->handled_});
  // Closing a TCP socket can discard what the peer has yet to read, so there the peer closes first.
  os::poll_until(os::Clock::now() + std::min<os::Duration>(self_.peer_timeout, 1s), [&] {
    return std::ranges::all_of(peers, [](const SharedPeer& peer) {
      return peer->is_lost() ||
             (peer->terms().distance != route::Distance::network && peer->cord_.is_flushed());
    });
  });
  for (const SharedPeer& peer : peers) peer->drop("this context was closed");
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return by_session_.empty(); });
}

void Roster::read_from(const SharedPeer& peer, const SharedStrand& strand) {
  constexpr int frames_a_turn = 64;
  if (!strand->is_open()) return;
  try {
    for (int i = 0; i < frames_a_turn && !peer->is_lost(); ++i) {
      const std::optional<wire::Frame> frame = receive(peer, *strand);
      if (!frame) break;
      if (wire::is_flushed_for(frame->type)) ++peer->handled_;
      // A heartbeat needs no handler, and nor does what a later version adds.
      if (const auto handler = handlers_.find(frame->type); handler != handlers_.end())
        handler->second(peer, *frame);
    }
  } catch (const std::exception& error) {
    peer->drop(error.what());
  }
  if (peer->is_lost()) return remove(peer);
  if (!strand->is_open()) return beat_handler_(peer);
  // After reading, which may have used up the news that there is room.
  peer->cord_.flush(*strand);
  if (strand->has_read_ahead()) reactor_.post([this, peer, strand] { read_from(peer, strand); });
}

std::optional<wire::Frame> Roster::receive(const SharedPeer& peer, Strand& strand) {
  try {
    return peer->cord_.receive(strand);
  } catch (const PeerLost& error) {
    if (!peer->cord_.sever(strand))
      peer->drop(fmt::format("{}; its process has exited, or it has given this side up", error.what()));
    return std::nullopt;
  }
}

void Roster::beat(const std::weak_ptr<Peer>& beating) {
  const SharedPeer peer = beating.lock();
  if (!peer || peer->is_lost()) return;
  const auto now = os::Clock::now();
  const os::Deadline too_silent = peer->cord_.last_heard() + self_.peer_timeout;
  if (now >= too_silent) {
    return peer->drop(
        fmt::format("it was silent for {:g} s, the peer_timeout", Seconds(self_.peer_timeout).count()));
  }

  // Heartbeats also find a rail that is cut, and transfers stand still until then.
  const os::Duration longest = peer->rails().offer_a_choice() ? 500ms : 1s;
  const auto interval = std::clamp<os::Duration>(peer->terms().peer_patience / 8, 5ms, longest);
  reactor_.at(std::min(now + interval, too_silent), [this, beating] { beat(beating); });
  // Last, so that the next round comes even if they throw.
  peer->cord_.beat(peer->rails());
  beat_handler_(peer);
}

void Roster::remove(const SharedPeer& peer) {
  os::log(LogLevel::info, "{}", peer->loss().message);
  peer->cord_.close();
  for (const PeerHandler& handler : loss_handlers_) os::run_logged([&] { handler(peer); });
  peer->forget_process();
  const std::lock_guard lock(mutex_);
  auto listed = by_context_.lower_bound(peer->terms().context);
  while (listed->second != peer) ++listed;
  by_context_.erase(listed);
  by_session_.erase(peer->terms().session);
  if (!peer->has_written) std::erase(unaccepted_, peer);
  if (std::ranges::count_if(unaccepted_, &Peer::is_lost) > max_departed) {
    const auto oldest = std::ranges::find_if(unaccepted_, &Peer::is_lost);
    os::log(LogLevel::warning,
            "the messages of peer {} are dropped: it has gone, and {} later ones await accept() too",
            (*oldest)->name(), max_departed);
    unaccepted_.erase(oldest);
  }
  changed_.notify_all();
}

}  // namespace peerlane::peers
