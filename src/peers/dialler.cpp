#include "peers/dialler.hpp"

#include <fmt/core.h>
#include <poll.h>

#include "peerlane/error.hpp"

namespace peerlane::peers {
namespace {

using namespace std::chrono_literals;

/// The dialling end of one handshake. It blocks.
class Call {
 public:
  /// Without an endpoint, it looks for the context on this machine.
  Call(const wire::ContextId& context, const os::Endpoint* endpoint, os::Duration patience,
       const Roster& roster)
      : deadline_(os::Clock::now() + patience),
        roster_(roster),
        socket_(os::share(endpoint != nullptr ? os::connect_tcp(*endpoint, [this] { return is_over(); })
                                              : os::connect_unix(socket_name(context), deadline_))) {}

  const os::SharedFd& socket() const { return socket_; }

  /// Has the listener prove that it knows the secret.
  Transcript greet(wire::Hello hello, const wire::Bits128& secret) {
    hello.nonce = wire::random_bits();
    const wire::Frame frame = wire::to_frame(hello);
    const auto challenge = exchange<wire::Challenge>(frame);
    Transcript transcript(secret, frame, challenge);
    if (!wire::same_proof(challenge.proof, transcript.listener_proof())) {
      throw AccessDenied("the secret in this token or address is not the one that the peer gave out");
    }
    return transcript;
  }

  wire::Welcome prove(const wire::Proof& proof) { return exchange<wire::Welcome>(wire::to_frame(proof)); }

 private:
  bool is_over() const { return roster_.is_closed() || os::Clock::now() >= deadline_; }

  template <class Answer>
  Answer exchange(const wire::Frame& question) {
    send_whole(*socket_, question);
    wire::FrameReader reader(wire::max_handshake_bytes);
    std::optional<wire::Frame> frame;
    try {
      while (!(frame = reader.read(*socket_))) {
        if (is_over()) throw PeerLost("no answer to the handshake");
        os::wait_for_fd(socket_->get(), POLLIN, os::Clock::now() + 20ms);
      }
      if (frame->type != wire::Type::refusal) return wire::from_frame<Answer>(*frame);
    } catch (const Error& error) {
      // Also when something else listens there by now.
      throw PeerLost(error.what());
    }
    wire::from_peer(wire::from_frame<wire::Refusal>(*frame).failure).raise();
  }

  os::Deadline deadline_;
  const Roster& roster_;
  os::SharedFd socket_;
};

/// All the places together get the peer timeout, but each gets time for a lost packet.
os::Duration share_of(os::Duration peer_timeout, std::size_t places) {
  return std::min<os::Duration>(peer_timeout, std::max<os::Duration>(peer_timeout / places, 2s));
}

/// Calls each place in turn, and gives the result of the first handshake that does not throw `PeerLost`.
template <class Handshake>
auto first_reachable(const wire::ContextId& context, bool try_this_machine,
                     std::span<const os::Endpoint> endpoints, os::Duration peer_timeout, const Roster& roster,
                     Handshake&& handshake) {
  std::vector<const os::Endpoint*> places(try_this_machine ? 1 : 0, nullptr);
  for (const os::Endpoint& endpoint : endpoints) places.push_back(&endpoint);
  std::string tried;
  for (const os::Endpoint* place : places) {
    std::optional<Call> call;
    try {
      call.emplace(context, place, share_of(peer_timeout, place ? endpoints.size() : 1), roster);
      return handshake(*call, place);
    } catch (const PeerLost& error) {
      // It is here, then. Getting through by TCP a moment later would leave it on that lane for good.
      if (call && !place) {
        throw PeerLost(
            fmt::format("context {} is frozen or closing: {}", wire::name_of(context), error.what()));
      }
      tried += fmt::format("{}{}: {}", tried.empty() ? "" : "; ", place ? to_string(*place) : "this machine",
                           error.what());
    }
  }
  const bool is_local =
      std::ranges::all_of(endpoints, [](const os::Endpoint& e) { return e.host == "127.0.0.1"; });
  throw PeerLost(
      fmt::format("context {} cannot be reached ({}). If it has closed or its process has exited, its "
                  "tokens and address are stale: get new ones{}",
                  wire::name_of(context), tried,
                  is_local ? ". If it is on another machine, it needs listen=\"auto\"" : ""));
}

}  // namespace

SharedPeer Dialler::existing(const wire::Ticket& ticket, route::LaneSet lanes) const {
  if (ticket.share != wire::Ticket::address) return roster_.find(ticket.context);
  return roster_.find(ticket.context, [&](const Terms& terms) {
    return terms.by_address && terms.endpoints && terms.own_lanes == lanes;
  });
}

SharedPeer Dialler::connect(const wire::Ticket& ticket, route::LaneSet lanes, os::Deadline deadline) {
  const std::string key = wire::encode(ticket, lanes);
  if (SharedPeer peer = existing(ticket, lanes)) {
    dials_.forget(key);
    return peer;
  }
  const auto peer = dials_.await(key, deadline, [&](const auto& pending) {
    threads_.submit([this, ticket, lanes, pending] { pending->keep([&] { return dial(ticket, lanes); }); });
  });
  if (!peer) throw Timeout(fmt::format("still connecting to context {}", wire::name_of(ticket.context)));
  (*peer)->throw_if_lost();
  return *peer;
}

SharedPeer Dialler::dial(const wire::Ticket& ticket, route::LaneSet lanes) {
  // Many tokens of one context may be opened at once, and one connection serves them all.
  const std::shared_ptr<Turn> turn = turn_for(ticket.context);
  const std::lock_guard lock(turn->mutex);
  if (SharedPeer peer = existing(ticket, lanes)) return peer;
  if (turn->unreachable) turn->unreachable->raise();

  const auto attempt = [&](Call& call, const os::Endpoint* place) {
    const Transcript transcript =
        call.greet({.target = ticket.context, .credential = ticket.share}, ticket.secret);
    wire::Proof proof{transcript.dialler_proof(), {}};
    introduce(proof, self_, lanes, *call.socket());
    const wire::Welcome welcome = call.prove(proof);
    if (welcome.introduction.context != ticket.context) wire::throw_malformed();
    Terms terms = agree(transcript, *call.socket(), lanes, welcome.introduction, welcome.attached);
    terms.by_address = ticket.share == wire::Ticket::address;
    terms.endpoints = place != nullptr ? std::vector{*place} : ticket.endpoints;
    return roster_.add(std::move(terms), call.socket());
  };
  try {
    return first_reachable(ticket.context, true, ticket.endpoints, self_.peer_timeout, roster_, attempt);
  } catch (const PeerLost&) {
    turn->unreachable = os::Failure::current();
    throw;
  }
}

os::SharedFd Dialler::dial_data(const Peer& peer, Lane lane, std::uint64_t request) {
  const Terms& terms = peer.terms();
  if (!terms.endpoints) wire::throw_malformed();
  const wire::Hello hello{.target = terms.context,
                          .purpose = wire::Purpose::data,
                          .credential = terms.session,
                          .lane = lane,
                          .request = request};
  const bool by_tcp = lane == Lane::tcp;
  const auto endpoints = std::span(*terms.endpoints).first(by_tcp ? terms.endpoints->size() : 0);
  return first_reachable(terms.context, !by_tcp, endpoints, self_.peer_timeout, roster_,
                         [&](Call& call, const os::Endpoint*) {
                           call.prove({call.greet(hello, terms.session_key).dialler_proof(), {}});
                           return call.socket();
                         });
}

std::shared_ptr<Dialler::Turn> Dialler::turn_for(const wire::ContextId& context) {
  const std::lock_guard lock(mutex_);
  std::erase_if(turns_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Turn> turn = turns_[context].lock();
  if (!turn) turns_[context] = turn = std::make_shared<Turn>();
  return turn;
}

}  // namespace peerlane::peers
