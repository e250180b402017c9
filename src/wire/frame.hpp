#pragma once

#include <functional>
#include <optional>
#include <string>

#include "os/byte_stream.hpp"
#include "wire/codec.hpp"

namespace peerlane::wire {

/// The numbers travel on the wire: only append.
enum class Type : std::uint32_t {
  hello = 0x4e414c50,  // "PLAN", so that a stranger's first bytes are not taken for one.
  challenge = 1,
  proof,
  welcome,
  refusal,
  heartbeat,
  goodbye,
  want_socket,
  socket_answer,
  open,
  opened,
  not_opened,
  lease_table,
  offer,
  region,
  forget_region,
  notice,
  chunk_request,
  verdict,
  relay_buffer,
  forget_offer,
  offer_part,
  post,
  flush,
  flushed,
  envelope,
  envelope_ring,
  bell,
  credit,
  stalled,
  wanted,
  withdrawn,
  taken,
  want_buffer,
  pattern_request,
  pattern_result,
  wake,
  awake,
  rest,
  recall,
  returned,
  resume,
  drain,
  drained,
  queue_pair_offer,
  queue_pair_answer,
  admission,
  room,
  not_posted,
  notices_read,
};

constexpr std::size_t max_handshake_bytes = 16 << 10;
constexpr std::size_t max_frame_bytes = 1 << 30;

/// Throws `Unsupported` beyond `max_frame_bytes`.
void check_body_size(std::size_t bytes);

struct FrameHeader {
  Type type{};
  std::uint32_t bytes = 0;
};

/// A message as bytes. On a Unix socket, a descriptor may travel with it.
struct Frame {
  Type type{};
  std::string body;
  os::SharedFd attached{};

  /// The header and the body. Throws `Unsupported` if that is too large.
  std::string on_the_wire() const;
};

template <class Message>
Frame to_frame(const Message& message) {
  Frame frame{Message::type, encode(message)};
  if constexpr (requires { message.attached; }) frame.attached = message.attached;
  return frame;
}

template <class Message>
Message from_frame(const Frame& frame) {
  if (frame.type != Message::type) throw_malformed();
  auto message = decode<Message>(frame.body);
  if constexpr (requires { message.attached; }) message.attached = frame.attached;
  return message;
}

/// Gathers frames from a stream, without blocking. It never reads past the frame at hand, so after a
/// handshake the socket can go to other uses.
class FrameReader {
 public:
  explicit FrameReader(std::size_t max_bytes) : max_bytes_(max_bytes) {}

  /// Nothing until a whole frame has come. Throws if the socket breaks or a frame is too large.
  std::optional<Frame> read(os::ByteStream& stream);

  /// How much of an unfinished frame has come.
  std::size_t received() const { return received_; }

 private:
  std::size_t max_bytes_;
  FrameHeader header_;
  Frame frame_;
  std::size_t received_ = 0;
};

/// For the frames that begin a connection, which are so small that a fresh stream takes them whole.
void send_whole(os::ByteStream& stream, const Frame& frame);

/// Blocks for the answer to such a frame. Throws `PeerLost` if `give_up` says so first.
Frame await_frame(os::ByteStream& stream, const std::function<bool()>& give_up);

}  // namespace peerlane::wire
