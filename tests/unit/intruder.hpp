#pragma once

#include "api/handles.hpp"

namespace peerlane::test {

/// A peer that has connected by a context's address, and sends whatever frames it is given. It claims no
/// `local` lane, on which an offer is a bare address and must be trusted.
class Intruder {
 public:
  explicit Intruder(Context& victim);

  /// As the victim sees it.
  const Peer& peer() const { return *peer_; }

  /// False once the victim has dropped it.
  bool send(const wire::Frame& frame);
  template <class Message>
  bool send(const Message& message) {
    return send(wire::to_frame(message));
  }

  /// Passes over frames of other types. Throws `PeerLost` once the victim has dropped it.
  template <class Message>
  Message await() {
    return wire::from_frame<Message>(await(Message::type));
  }

  /// Waits until the victim has handled all that was sent. False if it has dropped the intruder.
  bool flush();

  /// The request that opens a token of the victim's.
  wire::Open opening(const std::string& token) const;

  /// Has the victim ask for a name, and gives the number of its request.
  std::uint64_t be_asked();
  /// The victim's result of that.
  Opened answer_taken() const;

  void hang_up() { socket_.shut(); }

 private:
  wire::Frame await(wire::Type type);

  const wire::Ticket address_;
  os::Socket socket_;
  wire::FrameReader reader_{wire::max_frame_bytes};
  wire::Bits128 session_key_{};
  std::size_t frames_sent_ = 0;
  std::optional<Peer> peer_;
};

}  // namespace peerlane::test
