#include "peers/handshake.hpp"

#include <fmt/core.h>

#include "lanes/rdma/joining.hpp"
#include "lanes/transport.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane::peers {
namespace {

constexpr std::size_t max_ports = 32;

bool can_read(const os::Process& process, const wire::Introduction& theirs) {
  std::uint64_t found = ~theirs.address_space;
  const iovec near{&found, sizeof found};
  const iovec far{reinterpret_cast<void*>(theirs.address_space_at), sizeof found};
  try {
    lanes::transport(Lane::shm).read(process, {&near, 1}, {&far, 1});
  } catch (const Error&) {
    return false;
  }
  return found == theirs.address_space;
}

/// Not "here" and "there", since a refusal is worded on one side and shown on the other.
std::string_view role(bool is_dialler) { return is_dialler ? "connects" : "listens"; }

void add_rdma_rails(Terms& terms, const wire::Introduction& ours, const wire::Introduction& theirs) {
  std::vector<route::Nic> far_ports;
  for (const route::Nic& port : theirs.ports) {
    if (far_ports.size() < max_ports) far_ports.push_back(from_peer(port));
  }
  const std::vector<route::Rail> pairs = route::pair_ports(ours.ports, far_ports);
  for (const route::Rail& pair : pairs) terms.rails.push_back({pair});
  if (!pairs.empty()) return;
  if (ours.ports.empty()) {
    terms.against_rdma = {fmt::format("at the side that {}, {}", role(terms.is_dialler), ours.against_rdma),
                          ours.expects_rdma};
  } else if (far_ports.empty()) {
    terms.against_rdma = {
        fmt::format("at the side that {}, {}", role(!terms.is_dialler), os::printable(theirs.against_rdma)),
        theirs.expects_rdma};
  } else {
    terms.against_rdma = {"the two sides' ports differ in their link layer or address family"};
  }
}

void check_lanes(const Terms& terms) {
  const route::LaneSet common = terms.common_lanes();
  const bool is_far = terms.distance == route::Distance::network;
  const route::LaneSet others =
      is_far ? common & route::LaneSet::of({{Lane::tcp}}) : common.without(Lane::rdma);
  if (!others.empty() || (common.has(Lane::rdma) && terms.against_rdma.cause.empty())) return;
  if (common.has(Lane::rdma)) {
    throw Unsupported(fmt::format(
        "only rdma could join the two contexts, and {}; mend that, or allow tcp among the lanes of both",
        terms.against_rdma.cause));
  }
  throw Unsupported(fmt::format(
      "the two contexts have no lane in common{}: {} allows {}, and the other allows {}; widen `lanes` or "
      "PEERLANE_LANES on one of them",
      is_far ? " that crosses a network" : "", terms.name, to_string(terms.peer_lanes),
      to_string(terms.own_lanes)));
}

}  // namespace

os::Tls::Key Transcript::tls_key() const {
  return wire::decode<os::Tls::Key>(
      wire::encode(wire::sign(secret_, "tls key 1", text_), wire::sign(secret_, "tls key 2", text_)));
}

wire::Introduction Meeting::introduce(route::LaneSet peer_lanes) const {
  const bool same_machine = os::unix_peer(socket.fd()).has_value();
  const auto patience = std::chrono::duration_cast<std::chrono::microseconds>(self.peer_timeout);
  wire::Introduction ours{self.key.public_key(),
                          self.key.sign(transcript.to_be_signed(is_dialler)),
                          lanes,
                          static_cast<std::uint64_t>(patience.count()),
                          os::address_space(),
                          same_machine ? reinterpret_cast<std::uint64_t>(&os::address_space()) : 0};
  const route::LaneSet common = lanes & peer_lanes;
  if (!common.has(Lane::rdma) || (same_machine && common.has(Lane::shm))) {
    ours.against_rdma = "it is not looked for on one machine while shm is allowed";
    return ours;
  }
  const verbs::Survey found = verbs::survey(self.nics);
  for (const verbs::Port& port : found.usable) {
    if (ours.ports.size() < max_ports) ours.ports.push_back(lanes::rdma::describe(port));
  }
  ours.against_rdma = found.obstacle;
  ours.expects_rdma = found.is_unexpected;
  return ours;
}

os::SharedFd Meeting::pidfd() const {
  return os::unix_peer(socket.fd()) ? os::Process::own_pidfd() : nullptr;
}

Terms Meeting::agree(const wire::Introduction& ours, const wire::Introduction& theirs,
                     os::SharedFd their_pidfd) const {
  constexpr std::uint64_t an_hour_us = 3'600'000'000;
  if (!wire::is_signed_by(theirs.key, theirs.signature, transcript.to_be_signed(!is_dialler)))
    throw AccessDenied(fmt::format("the side that {} goes by an id that is not its own", role(!is_dialler)));
  Terms terms;
  terms.context = wire::fingerprint(theirs.key);
  terms.name = wire::name_of(terms.context);
  terms.is_dialler = is_dialler;
  terms.session = is_dialler ? ~transcript.session() : transcript.session();
  terms.session_key = transcript.session_key();
  terms.wished_lanes = terms.own_lanes = lanes;
  terms.peer_lanes = theirs.lanes;
  terms.peer_patience = std::chrono::microseconds(std::min(theirs.peer_timeout_us, an_hour_us));
  terms.address_space = theirs.address_space;
  terms.is_encrypted = self.encrypts && peer_encrypts;
  // The kernel vouches for the PID, as this process's namespace numbers it.
  if (const std::optional<pid_t> pid = os::unix_peer(socket.fd())) {
    terms.distance = *pid == ::getpid() ? route::Distance::same_process : route::Distance::same_machine;
    terms.pid = *pid;
    terms.pidfd = std::move(their_pidfd);
    terms.can_read_process = terms.common_lanes().has(Lane::shm) && can_read({*pid, terms.pidfd}, theirs);
    for (const Lane lane : {Lane::cuda_ipc, Lane::shm}) terms.rails.push_back({{lane}});
  } else if (terms.is_encrypted) {
    // Its fabric handles would send the bytes over NVLink, in clear.
    terms.own_lanes = lanes.without(Lane::cuda_ipc);
  }
  if (self.encrypts != peer_encrypts) {
    terms.own_lanes = lanes.without(Lane::tcp);
    if (terms.common_lanes().empty()) refuse_unencrypted(self.encrypts != is_dialler);
  }
  add_rdma_rails(terms, ours, theirs);
  check_lanes(terms);
  return terms;
}

void refuse_unencrypted(bool listener_encrypts) {
  throw Unsupported(fmt::format(
      "the context that {} has encrypt=True, and refuses a peer that would send in clear; give the other "
      "encrypt=True (PEERLANE_ENCRYPT) too",
      listener_encrypts ? "gave out the address or token" : "connects"));
}

route::Nic from_peer(route::Nic nic) {
  nic.addresses.resize(std::min<std::size_t>(nic.addresses.size(), 8));
  return nic;
}

}  // namespace peerlane::peers
