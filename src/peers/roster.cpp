#include "peers/roster.hpp"

#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::peers {

using namespace std::chrono_literals;

Roster::Roster(const Identity& self, os::Reactor& reactor) : self_(self), reactor_(reactor) {
  on<wire::Goodbye>([](const SharedPeer& peer, wire::Goodbye goodbye) {
    peer->confirmed_ = goodbye.handled;
    peer->said_goodbye_ = true;
    peer->drop("it closed its context");
  });
  on<wire::Flush>([](const SharedPeer& peer, wire::Flush flush) { peer->send(wire::Flushed{flush}); });
  on<wire::Flushed>([](const SharedPeer& peer, wire::Flushed flushed) {
    peer->confirmed_ = std::max(peer->confirmed_.load(), flushed.mark);
  });
}

SharedPeer Roster::add(Terms terms, os::SharedFd socket) {
  const int fd = socket->get();
  auto peer = std::make_shared<Peer>(std::move(terms), std::move(socket), reactor_);
  const std::lock_guard lock(mutex_);
  if (closed_) throw Cancelled("the context was closed");
  reactor_.watch(fd, [this, peer] { read_from(peer); });
  reactor_.post([this, beating = std::weak_ptr(peer)] { beat(beating); });
  by_context_.emplace(peer->terms().context, peer);
  by_session_.emplace(peer->terms().session, peer);
  if (peer->terms().by_address && !peer->terms().endpoints) unaccepted_.push_back(peer);
  changed_.notify_all();
  return peer;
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
      return peer->is_lost() || (peer->terms().distance != route::Distance::network && peer->is_flushed());
    });
  });
  for (const SharedPeer& peer : peers) peer->drop("this context was closed");
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return by_session_.empty(); });
}

void Roster::read_from(const SharedPeer& peer) {
  constexpr int frames_a_turn = 64;
  try {
    peer->flush();
    for (int i = 0; i < frames_a_turn && !peer->is_lost(); ++i) {
      const std::optional<wire::Frame> frame = peer->receive();
      if (!frame) break;
      // A heartbeat needs no handler, and nor does what a later version adds.
      if (const auto handler = handlers_.find(frame->type); handler != handlers_.end())
        handler->second(peer, *frame);
    }
  } catch (const PeerLost& error) {
    peer->drop(fmt::format("{}; its process has probably exited", error.what()));
  } catch (const std::exception& error) {
    peer->drop(error.what());
  }
  if (peer->is_lost()) remove(peer);
}

void Roster::beat(const std::weak_ptr<Peer>& beating) {
  const SharedPeer peer = beating.lock();
  if (!peer || peer->is_lost()) return;
  const auto now = os::Clock::now();
  const os::Deadline too_silent = peer->last_heard_ + self_.peer_timeout;
  if (now >= too_silent) {
    return peer->drop(
        fmt::format("it was silent for {:g} s, the peer_timeout", Seconds(self_.peer_timeout).count()));
  }
  if (peer->is_flushed()) peer->send(wire::Heartbeat{});
  const auto interval = std::clamp<os::Duration>(peer->terms().peer_patience / 8, 5ms, 1s);
  reactor_.at(std::min(now + interval, too_silent), [this, beating] { beat(beating); });
}

void Roster::remove(const SharedPeer& peer) {
  os::log(LogLevel::info, "{}", peer->loss().message);
  peer->close_socket();
  for (const LossHandler& handler : loss_handlers_) os::run_logged([&] { handler(peer); });
  const std::lock_guard lock(mutex_);
  auto listed = by_context_.lower_bound(peer->terms().context);
  while (listed->second != peer) ++listed;
  by_context_.erase(listed);
  by_session_.erase(peer->terms().session);
  if (!peer->has_written) std::erase(unaccepted_, peer);
  changed_.notify_all();
}

}  // namespace peerlane::peers
