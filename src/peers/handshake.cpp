#include "peers/handshake.hpp"

#include <fmt/core.h>

#include "lanes/transport.hpp"
#include "peerlane/error.hpp"

namespace peerlane::peers {
namespace {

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

}  // namespace

void send_whole(const os::Fd& socket, const wire::Frame& frame) {
  std::string bytes = frame.on_the_wire();
  const iovec buffer{bytes.data(), bytes.size()};
  if (os::send_some(socket, {&buffer, 1}, frame.attached.get()) != bytes.size()) {
    throw PeerLost("the other side does not read the handshake");
  }
}

Terms agree(const Transcript& transcript, const os::Fd& socket, route::LaneSet own_lanes,
            const wire::Introduction& theirs, os::SharedFd pidfd) {
  constexpr std::uint64_t an_hour_us = 3'600'000'000;
  Terms terms;
  terms.context = theirs.context;
  terms.name = wire::name_of(theirs.context);
  terms.session = transcript.session();
  terms.session_key = transcript.session_key();
  terms.own_lanes = own_lanes;
  terms.peer_lanes = theirs.lanes;
  terms.peer_patience = std::chrono::microseconds(std::min(theirs.peer_timeout_us, an_hour_us));
  terms.address_space = theirs.address_space;
  // The kernel vouches for the PID, as this process's namespace numbers it.
  if (const std::optional<pid_t> pid = os::unix_peer(socket)) {
    terms.distance = *pid == ::getpid() ? route::Distance::same_process : route::Distance::same_machine;
    terms.process = {*pid, std::move(pidfd)};
    terms.can_read_process = terms.common_lanes().has(Lane::shm) && can_read(terms.process, theirs);
  }
  const bool is_far = terms.distance == route::Distance::network;
  if (terms.common_lanes().empty() || (is_far && !terms.common_lanes().has(Lane::tcp))) {
    throw Unsupported(fmt::format(
        "the two contexts have no lane in common{}: {} allows {}, and the other allows {}; widen `lanes` or "
        "PEERLANE_LANES on one of them",
        is_far ? " that crosses a network" : "", terms.name, to_string(theirs.lanes), to_string(own_lanes)));
  }
  return terms;
}

}  // namespace peerlane::peers
