#pragma once

// What the two ends of a handshake have in common.

#include "peers/identity.hpp"
#include "peers/peer.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::peers {

/// Everything said before the proofs, which they all cover.
class Transcript {
 public:
  Transcript(const wire::Bits128& secret, const wire::Frame& hello, const wire::Challenge& challenge)
      : secret_(secret), text_(wire::encode(hello.body, challenge.version, challenge.nonce)) {}

  wire::Bits128 listener_proof() const { return wire::sign(secret_, "listener", text_); }
  wire::Bits128 dialler_proof() const { return wire::sign(secret_, "dialler", text_); }
  wire::Bits128 session_key() const { return wire::sign(secret_, "session key", text_); }
  std::uint64_t session() const {
    return wire::decode<std::uint64_t>(wire::encode(wire::sign(secret_, "session", text_)));
  }

 private:
  wire::Bits128 secret_;
  std::string text_;
};

/// A handshake's frames are small, so a fresh socket takes them whole.
void send_whole(const os::Fd& socket, const wire::Frame& frame);

/// Fills in the introduction of a `Proof` or a `Welcome`.
template <class Message>
void introduce(Message& message, const Identity& self, route::LaneSet lanes, const os::Fd& socket) {
  const bool same_machine = os::unix_peer(socket).has_value();
  const auto patience = std::chrono::duration_cast<std::chrono::microseconds>(self.peer_timeout);
  message.introduction = {self.id, lanes, static_cast<std::uint64_t>(patience.count()), os::address_space(),
                          same_machine ? reinterpret_cast<std::uint64_t>(&os::address_space()) : 0};
  if (same_machine) message.attached = os::Process::own_pidfd();
}

/// Finds out by trial how near the peer is. Throws `Unsupported` if no lane is common to both and can reach.
Terms agree(const Transcript& transcript, const os::Fd& socket, route::LaneSet own_lanes,
            const wire::Introduction& theirs, os::SharedFd pidfd);

}  // namespace peerlane::peers
