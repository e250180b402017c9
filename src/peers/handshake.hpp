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
      : secret_(secret),
        text_(wire::encode(hello.body, challenge.version, challenge.nonce, challenge.lanes,
                           challenge.encrypts)) {}

  wire::Bits128 listener_proof() const { return wire::sign(secret_, "listener", text_); }
  wire::Bits128 dialler_proof() const { return wire::sign(secret_, "dialler", text_); }
  wire::Bits128 session_key() const { return wire::sign(secret_, "session key", text_); }
  os::Tls::Key tls_key() const;

  /// What a side signs, to show that its id is its own.
  std::string to_be_signed(bool by_dialler) const { return wire::encode(by_dialler, text_); }
  std::uint64_t session() const {
    return wire::decode<std::uint64_t>(wire::encode(wire::sign(secret_, "session", text_)));
  }

 private:
  wire::Bits128 secret_;
  std::string text_;
};

/// One side of a new peer's handshake.
struct Meeting {
  const Identity& self;
  bool is_dialler = false;
  /// Those of the context, or fewer.
  route::LaneSet lanes;
  const os::Socket& socket;
  const Transcript& transcript;
  bool peer_encrypts = false;

  /// `peer_lanes` tell whether it is worth looking for RDMA ports.
  wire::Introduction introduce(route::LaneSet peer_lanes) const;
  /// Null unless the peer is on this machine.
  os::SharedFd pidfd() const;

  /// Finds out by trial how near the peer is. Throws `Unsupported` if no lane is common to both and can
  /// reach. The terms have all rails but those of TCP.
  Terms agree(const wire::Introduction& ours, const wire::Introduction& theirs,
              os::SharedFd their_pidfd) const;
};

/// What is thrown, on both sides, when only one of them encrypts.
[[noreturn]] void refuse_unencrypted(bool listener_encrypts);

/// A NIC that a peer has described, made safe to show.
route::Nic from_peer(route::Nic nic);

}  // namespace peerlane::peers
