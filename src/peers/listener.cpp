#include "peers/listener.hpp"

#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane::peers {
namespace {

constexpr std::size_t max_visitors = 512;

/// Tells the visitor of the exception being handled, if it still listens.
void refuse(const os::Fd& socket) {
  const wire::Refusal refusal{os::Failure::current()};
  os::log(LogLevel::debug, "refused a connection: {}", refusal.failure.message);
  try {
    send_whole(socket, wire::to_frame(refusal));
  } catch (const PeerLost&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

Listener::Listener(const Identity& self, std::string_view listen, os::Reactor& reactor, Roster& roster)
    : self_(self), reactor_(reactor), roster_(roster), unix_(os::listen_unix(socket_name(self.id))) {
  if (listen == "local" && !self.lanes.has(Lane::tcp)) return;
  try {
    tcp_ = listen_as(listen);
  } catch (const Error& error) {
    if (listen != "local") throw;
    os::log(LogLevel::info, "going without TCP on loopback: {}", error.what());
  }
}

void Listener::start(Hooks hooks) {
  hooks_ = std::move(hooks);
  watch(unix_);
  if (tcp_.socket) watch(tcp_.socket);
}

std::string Listener::ticket_for(std::uint64_t share) const {
  return wire::to_text({self_.id, share, self_.secret_of(share), tcp_.endpoints});
}

void Listener::close() {
  visitors_.clear();
  unix_ = {};
  tcp_.socket = {};
}

void Listener::watch(const os::Fd& listener) {
  reactor_.watch(listener.get(), [this, &listener] { accept_from(listener); });
}

void Listener::accept_from(const os::Fd& listener) {
  os::Fd socket;
  try {
    socket = os::accept_from(listener);
  } catch (const Error& error) {
    // The connection stays in the backlog, and would wake this thread without end.
    os::log(LogLevel::warning, "{}", error.what());
    reactor_.unwatch(listener.get());
    reactor_.at(os::Clock::now() + std::chrono::seconds(1), [this, &listener] { watch(listener); });
  }
  if (!socket) return;
  if (visitors_.size() == max_visitors) dismiss(visitors_.begin());
  const Visit visit = visitors_.insert(visitors_.end(), {os::share(std::move(socket))});
  visit->patience = reactor_.at(os::Clock::now() + self_.peer_timeout, [this, visit] { dismiss(visit); });
  reactor_.watch(visit->socket->get(), [this, visit] { read_from(visit); });
}

void Listener::read_from(Visit visit) {
  std::optional<wire::Proof> proof;
  try {
    const std::optional<wire::Frame> frame = visit->reader.read(*visit->socket);
    if (!frame) return;
    if (!visit->transcript) return challenge(*visit, *frame);
    proof = wire::from_frame<wire::Proof>(*frame);
  } catch (const std::exception&) {
    refuse(*visit->socket);
  }
  const Visitor visitor = dismiss(visit);
  try {
    if (proof) admit(visitor, *proof);
  } catch (const std::exception&) {
    refuse(*visitor.socket);
  }
}

void Listener::challenge(Visitor& visitor, const wire::Frame& hello) {
  if (hello.type != wire::Type::hello) wire::throw_malformed();
  // Read on their own, since the rest may differ between versions.
  std::uint16_t oldest = 0;
  std::uint16_t newest = 0;
  wire::Reader versions(hello.body);
  versions.get(oldest);
  versions.get(newest);
  if (oldest > wire::newest_version || newest < wire::oldest_version) {
    throw Unsupported(
        fmt::format("this side speaks protocol versions {} to {}, and the peer {} to {}; update the older",
                    oldest, newest, wire::oldest_version, wire::newest_version));
  }
  visitor.hello = wire::from_frame<wire::Hello>(hello);
  if (visitor.hello.target != self_.id) throw PeerLost("another context listens there now");

  wire::Challenge challenge{std::min(newest, wire::newest_version), wire::random_bits()};
  challenge.proof = visitor.transcript.emplace(secret_for(visitor.hello), hello, challenge).listener_proof();
  send_whole(*visitor.socket, wire::to_frame(challenge));
}

wire::Bits128 Listener::secret_for(const wire::Hello& hello) const {
  if (hello.purpose == wire::Purpose::control) return self_.secret_of(hello.credential);
  const SharedPeer peer = roster_.find_session(hello.credential);
  if (!peer) throw PeerLost("it has given this connection up");
  return peer->terms().session_key;
}

void Listener::admit(const Visitor& visitor, const wire::Proof& proof) {
  const wire::Hello& hello = visitor.hello;
  if (!wire::same_proof(proof.proof, visitor.transcript->dialler_proof()))
    throw AccessDenied("the secret is wrong");
  wire::Welcome welcome;
  if (hello.purpose != wire::Purpose::control) {
    const SharedPeer peer = roster_.find_session(hello.credential);
    if (!peer) throw PeerLost("it has given this connection up");
    send_whole(*visitor.socket, wire::to_frame(welcome));
    return hooks_.data_socket(peer, hello, visitor.socket);
  }
  if (roster_.is_closed()) throw PeerLost("it closed its context");
  const bool by_address = hello.credential == wire::Ticket::address;
  if (!by_address) hooks_.check_share(hello.credential);
  Terms terms = agree(*visitor.transcript, *visitor.socket, self_.lanes, proof.introduction, proof.attached);
  terms.by_address = by_address;
  introduce(welcome, self_, self_.lanes, *visitor.socket);
  send_whole(*visitor.socket, wire::to_frame(welcome));
  roster_.add(std::move(terms), visitor.socket);
}

Listener::Visitor Listener::dismiss(Visit visit) {
  reactor_.unwatch(visit->socket->get());
  reactor_.cancel(visit->patience);
  Visitor visitor = std::move(*visit);
  visitors_.erase(visit);
  return visitor;
}

}  // namespace peerlane::peers
