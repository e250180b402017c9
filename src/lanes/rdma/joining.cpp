#include "lanes/rdma/joining.hpp"

#include <fmt/core.h>

#include "os/log.hpp"
#include "peerlane/error.hpp"
#include "wire/rdma_messages.hpp"

namespace peerlane::lanes::rdma {
namespace {

using GiveUp = std::function<bool()>;

/// So that two rails can fail, one after the other, before the peer is given up.
os::Duration retry_time(os::Duration peer_timeout) { return peer_timeout / 4; }

const verbs::Gid& gid_with(const verbs::Port& port, const os::IpAddress& address) {
  const auto gid = std::ranges::find(port.gids, address, &verbs::Gid::address);
  if (gid == port.gids.end())
    throw Error(fmt::format("{} no longer has the GID {}", port.name, to_string(address)));
  return *gid;
}

route::AddressPair addresses_for(const route::Nic& near, const route::Nic& far) {
  if (const auto pair = route::match_addresses(near, far)) return *pair;
  throw Error("the two ports have no GIDs of one address family");
}

void send_packet(Connection& connection) {
  const std::size_t body = Connection::packet_bytes - sizeof(wire::FrameHeader);
  wire::send_whole(connection, {wire::Type::heartbeat, std::string(body, '\0')});
}

/// Sends a packet, and awaits what `answer` or the other end sends back.
void try_out(Connection& connection, const route::AddressPair& gids, const GiveUp& give_up,
             const std::function<void()>& answer = {}) {
  try {
    send_packet(connection);
    if (answer) answer();
    wire::await_frame(connection, give_up);
  } catch (const PeerLost& error) {
    throw PeerLost(
        fmt::format("no packet gets from {} to {} and back ({}); check the cabling, the routes and the MTU, "
                    "or set gid_index or nics",
                    to_string(gids.near), to_string(gids.far), error.what()));
  }
}

Joined offer(const os::SharedSocket& socket, const Transport::End& end) {
  const verbs::Port port = verbs::find_port(end.rail->near.name, end.nics);
  const route::Nic& far = end.rail->far;
  const route::AddressPair gids = addresses_for(describe(port), far);
  auto connection = std::make_shared<Connection>(port, gid_with(port, gids.near), socket);
  wire::send_whole(
      *socket, wire::to_frame(wire::QueuePairOffer{far.name, gids.far, port.name, {connection->address()}}));
  const auto answer = wire::from_frame<wire::QueuePairAnswer>(wire::await_frame(*socket, end.give_up));
  if (answer.failure) throw Error("at the peer, " + answer.failure->message);
  connection->join(answer.address, retry_time(end.patience));
  try_out(*connection, gids, end.give_up);
  return {std::move(connection), far.name};
}

Joined accept(const os::SharedSocket& socket, const Transport::End& end) {
  const auto offer = wire::from_frame<wire::QueuePairOffer>(wire::await_frame(*socket, end.give_up));
  std::shared_ptr<Connection> connection;
  try {
    const verbs::Port port = verbs::find_port(offer.port, end.nics);
    connection = std::make_shared<Connection>(port, gid_with(port, offer.gid), socket);
    connection->join(offer.address, retry_time(end.patience));
  } catch (const Error& error) {
    wire::send_whole(*socket, wire::to_frame(wire::QueuePairAnswer{.failure = os::Failure::current()}));
    throw PeerLost(error.what());
  }
  wire::send_whole(*socket, wire::to_frame(wire::QueuePairAnswer{{connection->address()}}));
  wire::await_frame(*connection, end.give_up);
  send_packet(*connection);
  return {std::move(connection), os::printable(offer.from_port)};
}

}  // namespace

Joined join(const os::SharedSocket& socket, const Transport::End& end) {
  return end.asks ? offer(socket, end) : accept(socket, end);
}

std::array<std::shared_ptr<Connection>, 2> loop_back(const verbs::Port& from, const verbs::Port& to,
                                                     os::Duration patience) {
  const route::AddressPair gids = addresses_for(describe(from), describe(to));
  const auto first = std::make_shared<Connection>(from, gid_with(from, gids.near), nullptr);
  const auto second = std::make_shared<Connection>(to, gid_with(to, gids.far), nullptr);
  first->join(second->address(), retry_time(patience));
  second->join(first->address(), retry_time(patience));
  const GiveUp is_late = [deadline = os::Clock::now() + retry_time(patience)] {
    return os::Clock::now() > deadline;
  };
  try_out(*first, gids, is_late, [&] {
    wire::await_frame(*second, is_late);
    send_packet(*second);
  });
  return {first, second};
}

route::Nic describe(const verbs::Port& port) {
  constexpr std::size_t most_gids = 8;
  route::Nic nic{port.name, port.device->place, port.mbit_per_s, {}, port.is_infiniband};
  for (const verbs::Gid& gid : port.gids) {
    if (nic.addresses.size() < most_gids) nic.addresses.push_back(gid.address);
  }
  return nic;
}

}  // namespace peerlane::lanes::rdma
