#include "peers/listener.hpp"

#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "peers/rail_plans.hpp"

namespace peerlane::peers {
namespace {

using namespace std::chrono_literals;

/// Strangers must leave most descriptors to the application and its peers.
std::size_t room_for_visitors() { return std::clamp<std::size_t>(os::descriptor_limit() / 4, 8, 512); }

/// How long a visitor keeps its place while others wait: to say hello, and then to prove itself.
constexpr os::Duration time_to_greet = 50ms;
constexpr os::Duration time_to_prove = 2s;

/// Tells the visitor of the exception being handled, if it still listens.
void refuse(os::Socket& socket) {
  const wire::Refusal refusal{os::Failure::current()};
  os::log(LogLevel::debug, "refused a connection: {}", refusal.failure.message);
  try {
    if (socket.is_ready()) wire::send_whole(socket, wire::to_frame(refusal));
  } catch (const PeerLost&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace

Listener::Listener(const Identity& self, const Options& options, os::Reactor& reactor, Roster& roster)
    : self_(self), reactor_(reactor), roster_(roster), unix_(os::listen_unix(socket_name(self.id))) {
  const std::string& listen = *options.listen;
  if (listen == "local" && !self.lanes.has(Lane::tcp) && !options.advertise) return;
  // Opening the devices takes a while, which the control thread does not have.
  if (listen != "local" && self.lanes.has(Lane::rdma)) verbs::survey(self.nics);
  try {
    tcp_ = listen_as(listen, options.advertise.value_or(""));
  } catch (const Error& error) {
    if (listen != "local") throw;
    os::log(LogLevel::info, "going without TCP on loopback: {}", error.what());
  }
}

void Listener::start(Hooks hooks) {
  hooks_ = std::move(hooks);
  watch(unix_);
  for (const os::Fd& socket : tcp_.sockets) watch(socket);
}

std::string Listener::ticket_for(std::uint64_t share) const {
  return wire::to_text({self_.id, share, self_.secret_of(share), tcp_.endpoints, network_namespace_});
}

void Listener::close() {
  visitors_.clear();
  unix_ = {};
  spare_ = {};
  tcp_.sockets.clear();
}

void Listener::watch(const os::Fd& listener) {
  reactor_.watch(listener.get(), [this, &listener] { accept_from(listener); });
}

void Listener::pause(const os::Fd& listener) {
  reactor_.unwatch(listener.get());
  reactor_.at(os::Clock::now() + time_to_greet, [this, &listener] { watch(listener); });
}

void Listener::accept_from(const os::Fd& listener) {
  if (visitors_.size() >= room_for_visitors() && !dismiss_slowest()) return pause(listener);
  keep_a_spare();
  try {
    receive(os::accept_from(listener));
    is_short_of_descriptors_ = false;
  } catch (const Error& error) {
    if (dismiss_slowest()) return;
    if (!std::exchange(is_short_of_descriptors_, true)) os::log(LogLevel::warning, "{}", error.what());
    if (!visitors_.empty() || !spare_) return pause(listener);
    // Makes room to tell the visitor so, which would otherwise wait out its timeout.
    spare_ = {};
    receive(os::accept_from(listener), fmt::format("at the side that listens, {}", error.what()));
  }
}

void Listener::keep_a_spare() {
  if (!spare_) spare_ = os::spare_descriptor();
}

void Listener::receive(os::Fd socket, std::string obstacle) {
  if (!socket) return;
  const Visit visit = visitors_.insert(
      visitors_.end(), {std::make_shared<os::Socket>(std::move(socket)), std::move(obstacle)});
  visit->patience = reactor_.at(visit->since + self_.peer_timeout, [this, visit] { dismiss(visit); });
  reactor_.watch(visit->socket->fd().get(), [this, visit] { read_from(visit); });
}

bool Listener::dismiss_slowest() {
  const auto slowest = std::ranges::find_if(visitors_, [now = os::Clock::now()](Visitor& visitor) {
    if (now - visitor.since < (visitor.transcript ? time_to_prove : time_to_greet)) return false;
    // It may be this thread that is late.
    return std::exchange(visitor.had_a_last_chance, true) ||
           !visitor.socket->wait(os::ByteStream::Flow::in, now);
  });
  if (slowest == visitors_.end()) return false;
  dismiss(slowest);
  return true;
}

void Listener::read_from(Visit visit) {
  std::optional<wire::Proof> proof;
  try {
    if (!visit->socket->is_ready()) return;
    const std::optional<wire::Frame> frame = visit->reader.read(*visit->socket);
    if (!frame) return;
    if (!visit->transcript) return challenge(*visit, *frame);
    proof = wire::from_frame<wire::Proof>(*frame);
  } catch (const std::exception&) {
    refuse(*visit->socket);
  }
  const Visitor visitor = dismiss(visit);
  try {
    if (!proof) return;
    if (!wire::same_proof(proof->proof, visitor.transcript->dialler_proof()))
      throw AccessDenied("the secret is wrong");
    visitor.hello.purpose == wire::Purpose::control ? admit(visitor, *proof) : admit_again(visitor, *proof);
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
  if (!visitor.obstacle.empty()) throw Error(visitor.obstacle);

  const bool by_tcp = !os::unix_peer(visitor.socket->fd());
  if (by_tcp && visitor.hello.encrypts != self_.encrypts) refuse_unencrypted(self_.encrypts);

  wire::Challenge challenge{
      std::min(newest, wire::newest_version), wire::random_bits(), {}, self_.lanes, self_.encrypts};
  challenge.proof = visitor.transcript.emplace(secret_for(visitor.hello), hello, challenge).listener_proof();
  wire::send_whole(*visitor.socket, wire::to_frame(challenge));
  if (by_tcp && self_.encrypts)
    visitor.socket->start_tls(visitor.transcript->tls_key(), os::Tls::Role::server);
}

wire::Bits128 Listener::secret_for(const wire::Hello& hello) const {
  if (hello.purpose == wire::Purpose::control) return self_.secret_of(hello.credential);
  const SharedPeer peer = roster_.find_session(hello.credential);
  if (!peer) throw PeerLost("it has given this connection up");
  return peer->terms().session_key;
}

void Listener::admit(const Visitor& visitor, const wire::Proof& proof) {
  const wire::Hello& hello = visitor.hello;
  if (roster_.is_closed()) throw PeerLost("it closed its context");
  roster_.check_room();
  const bool by_address = hello.credential == wire::Ticket::address;
  if (!by_address) hooks_.check_share(hello.credential);
  const Meeting meeting{self_, false, self_.lanes, *visitor.socket, *visitor.transcript, hello.encrypts};
  wire::Welcome welcome{.introduction = meeting.introduce(proof.introduction.lanes),
                        .attached = meeting.pidfd()};
  Terms terms = meeting.agree(welcome.introduction, proof.introduction, proof.attached);
  terms.by_address = by_address;
  RailPlan rail = loopback_rail();
  if (terms.distance == route::Distance::network) {
    tcp_.describe_in(welcome, visitor.socket->fd());
    rail = {{Lane::tcp, welcome.interfaces[welcome.reached], from_peer(proof.interface)}, welcome.reached};
  }
  terms.rails.insert(terms.rails.begin(), std::move(rail));
  wire::send_whole(*visitor.socket, wire::to_frame(welcome));
  roster_.add(std::move(terms), visitor.socket);
}

void Listener::admit_again(const Visitor& visitor, const wire::Proof& proof) {
  const wire::Hello& hello = visitor.hello;
  const SharedPeer peer = roster_.find_session(hello.credential);
  if (!peer) throw PeerLost("it has given this connection up");
  const bool is_strand = hello.purpose == wire::Purpose::strand;
  if (is_strand && peer->terms().distance != route::Distance::network) wire::throw_malformed();
  if (peer->rails().tcp_rail(hello.interface) == nullptr) {
    if (!is_strand || hello.lane != Lane::tcp || hello.interface >= tcp_.rail_count) wire::throw_malformed();
    peer->rails().add(
        {{Lane::tcp, tcp_.interfaces[hello.interface], from_peer(proof.interface)}, hello.interface});
  }
  // First, since they may refuse. Nothing is sent on the socket before this thread is free again.
  (is_strand ? hooks_.strand : hooks_.data_socket)(peer, hello, visitor.socket);
  wire::send_whole(*visitor.socket, wire::to_frame(wire::Welcome()));
}

Listener::Visitor Listener::dismiss(Visit visit) {
  reactor_.unwatch(visit->socket->fd().get());
  reactor_.cancel(visit->patience);
  if (!spare_) reactor_.post([this] { keep_a_spare(); });
  Visitor visitor = std::move(*visit);
  visitors_.erase(visit);
  return visitor;
}

}  // namespace peerlane::peers
