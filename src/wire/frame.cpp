#include "wire/frame.hpp"

#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane::wire {

void check_body_size(std::size_t bytes) {
  if (bytes <= max_frame_bytes) return;
  throw Unsupported(
      fmt::format("describing these views takes {} bytes, and the limit is {}; use fewer at a time", bytes,
                  max_frame_bytes));
}

std::string Frame::on_the_wire() const {
  check_body_size(body.size());
  return encode(type, body);
}

std::optional<Frame> FrameReader::read(os::ByteStream& stream) {
  // The body grows as it arrives, so a header alone cannot claim much memory.
  constexpr std::size_t step = 1 << 20;
  while (received_ < sizeof header_ + header_.bytes) {
    iovec rest{};
    if (received_ < sizeof header_) {
      rest = {reinterpret_cast<char*>(&header_) + received_, sizeof header_ - received_};
    } else {
      if (header_.bytes > max_bytes_) throw_malformed();
      const std::size_t filled = received_ - sizeof header_;
      frame_.body.resize(std::min<std::size_t>(header_.bytes, filled + step));
      rest = {frame_.body.data() + filled, frame_.body.size() - filled};
    }
    const std::size_t count = stream.receive_some({&rest, 1}, &frame_.attached);
    if (count == 0) return std::nullopt;
    received_ += count;
  }
  received_ = 0;
  frame_.type = std::exchange(header_, {}).type;
  return std::exchange(frame_, {});
}

void send_whole(os::ByteStream& stream, const Frame& frame) {
  std::string bytes = frame.on_the_wire();
  const iovec buffer{bytes.data(), bytes.size()};
  if (stream.send_some({&buffer, 1}, frame.attached.get()) != bytes.size())
    throw PeerLost("the other side does not read the handshake");
}

Frame await_frame(os::ByteStream& stream, const std::function<bool()>& give_up) {
  FrameReader reader(max_handshake_bytes);
  while (true) {
    if (std::optional<Frame> frame = reader.read(stream)) return std::move(*frame);
    if (give_up()) throw PeerLost("no answer to the handshake");
    stream.wait(os::ByteStream::Flow::in, os::Clock::now() + std::chrono::milliseconds(20));
  }
}

}  // namespace peerlane::wire
