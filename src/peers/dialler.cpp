#include "peers/dialler.hpp"

#include <fmt/core.h>

#include "os/trace.hpp"
#include "peerlane/error.hpp"
#include "peers/addresses.hpp"
#include "peers/rail_plans.hpp"

namespace peerlane::peers {
namespace {

[[noreturn]] void throw_unreachable(const wire::Ticket& ticket, std::string_view tried) {
  const std::string name = wire::name_of(ticket.context);
  if (are_all_loopback(ticket.endpoints) && ticket.network_namespace != os::network_namespace_id()) {
    throw PeerLost(fmt::format(
        "context {} listens on \"local\" or on loopback, so it cannot be reached from another machine or "
        "network namespace, such as this one; create it with listen=\"auto\", where an interface is up and "
        "has an address",
        name));
  }
  throw PeerLost(fmt::format(
      "context {} cannot be reached ({}). If it has closed or its process has exited, its tokens and "
      "address are stale: get new ones{}",
      name, tried,
      are_all_loopback(ticket.endpoints)
          ? ""
          : ". Otherwise open that port in the firewall, or behind a NAT give it `advertise`"));
}

}  // namespace

SharedPeer Dialler::existing(const wire::Ticket& ticket, route::LaneSet lanes) const {
  if (ticket.share != wire::Ticket::address) {
    // A connection that `connect` has narrowed serves a token only if there is no other.
    const SharedPeer widest =
        roster_.find(ticket.context, [&](const Terms& terms) { return terms.wished_lanes == lanes; });
    return widest ? widest : roster_.find(ticket.context);
  }
  return roster_.find(ticket.context, [&](const Terms& terms) {
    return terms.by_address && terms.is_dialler && terms.wished_lanes == lanes;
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

  const os::TraceRange traced("connect");
  roster_.check_room();
  try {
    const std::unique_ptr<Call> call = reach(ticket);
    const bool by_tcp = !call->reached().host.empty();
    const Meeting meeting{
        self_, true, lanes, *call->socket(), call->transcript(), call->challenge().encrypts};
    wire::Proof proof;
    proof.introduction = meeting.introduce(call->challenge().lanes);
    proof.attached = meeting.pidfd();
    if (by_tcp) proof.interface = own_interface(call->socket()->fd());
    const wire::Welcome welcome = call->prove(proof);
    Terms terms = meeting.agree(proof.introduction, welcome.introduction, welcome.attached);
    if (terms.context != ticket.context)
      throw AccessDenied("the context that answered is not the one that this token or address names");
    terms.by_address = ticket.share == wire::Ticket::address;

    const std::vector<RailPlan> tcp_rails = by_tcp ? plan_rails(welcome, call->reached(), proof.interface)
                                                   : std::vector{loopback_rail(ticket.endpoints)};
    terms.rails.insert(terms.rails.begin(), tcp_rails.begin(), tcp_rails.end());
    return roster_.add(std::move(terms), call->socket());
  } catch (const PeerLost&) {
    turn->unreachable = os::Failure::current();
    throw;
  }
}

std::unique_ptr<Call> Dialler::reach(const wire::Ticket& ticket) {
  const os::Deadline deadline = os::Clock::now() + self_.peer_timeout;
  const Call::Wish wish{{.target = ticket.context, .credential = ticket.share, .encrypts = self_.encrypts},
                        ticket.secret,
                        [this, deadline] { return roster_.is_closed() || os::Clock::now() >= deadline; }};
  os::Fd here;
  std::string tried;
  try {
    here = os::connect_unix(socket_name(ticket.context), deadline);
  } catch (const PeerLost& error) {
    tried = fmt::format("this machine: {}", error.what());
  }
  const bool is_here = static_cast<bool>(here);
  try {
    return is_here ? std::make_unique<Call>(std::move(here), wish)
                   : Call::first_answered(ticket.endpoints, wish, threads_);
  } catch (const PeerLost& error) {
    if (!is_here) throw_unreachable(ticket, fmt::format("{}; {}", tried, error.what()));
    // Getting through by TCP a moment later would leave it on that lane for good.
    throw PeerLost(
        fmt::format("context {} is frozen or closing: {}", wire::name_of(ticket.context), error.what()));
  }
}

os::SharedSocket Dialler::dial_again(const SharedPeer& peer, const Errand& errand, const os::Task& idle) {
  const Terms& terms = peer->terms();
  if (!terms.is_dialler) wire::throw_malformed();
  Rail* rail = errand.rail;
  const os::Deadline deadline = os::Clock::now() + self_.peer_timeout;
  // A strand is what mends a rail.
  const Rail* needed = errand.purpose != wire::Purpose::strand ? rail : nullptr;
  Call::Wish wish{{.target = terms.context,
                   .purpose = errand.purpose,
                   .credential = ~terms.session,
                   .lane = errand.lane,
                   .link = errand.link,
                   .encrypts = self_.encrypts},
                  terms.session_key,
                  [peer, needed, deadline] {
                    return peer->is_lost() || (needed != nullptr && needed->is_cut()) ||
                           os::Clock::now() >= deadline;
                  }};
  if (idle) wish.idle = idle;
  std::unique_ptr<Call> call;
  if (rail == nullptr) {
    call = std::make_unique<Call>(os::connect_unix(socket_name(terms.context), deadline), wish);
  } else {
    wish.hello.interface = rail->plan.interface;
    wish.source = rail->plan.source;
    call = Call::first_answered(rail->plan.endpoints, wish, threads_);
  }
  call->prove({.interface = rail != nullptr ? rail->plan.ends.near : route::Nic()});
  return call->socket();
}

std::shared_ptr<Dialler::Turn> Dialler::turn_for(const wire::ContextId& context) {
  const std::lock_guard lock(mutex_);
  std::erase_if(turns_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<Turn> turn = turns_[context].lock();
  if (!turn) turns_[context] = turn = std::make_shared<Turn>();
  return turn;
}

}  // namespace peerlane::peers
