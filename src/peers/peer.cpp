#include "peers/peer.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::peers {

void Peer::throw_if_lost() const {
  if (is_lost()) loss().raise();
}

os::Failure Peer::lost_because(std::string_view cause) const {
  return {os::Failure::Kind::peer_lost, fmt::format("peer {} is lost: {}", name(), cause)};
}

void Peer::drop(std::string_view cause) {
  { const os::OrderedByPeer after_its_end{}; }
  loss_.settle(lost_because(cause));
  const std::lock_guard lock(mutex_);
  if (socket_) ::shutdown(socket_->get(), SHUT_RDWR);
}

void Peer::send_frame(const wire::Frame& frame) {
  // A forked child must not speak on its parent's connection.
  if (fork_depth_ != os::fork_depth()) return;
  Outgoing outgoing{frame.on_the_wire(), frame.attached};
  const std::lock_guard lock(mutex_);
  if (is_lost()) return;
  outbox_.push_back(std::move(outgoing));
  if (wire::is_flushed_for(frame.type)) ++sent_;
  if (!awaiting_room_) write_outbox();
}

bool Peer::confirm(os::Deadline deadline) {
  const std::uint64_t mark = sent_;
  if (asked_.exchange(mark) != mark) send(wire::Flush{mark});
  os::poll_until(deadline, [&] { return confirmed_ >= mark || is_lost(); });
  return confirmed_ >= mark;
}

void Peer::note_failure(const os::Failure& failure) {
  const std::lock_guard lock(mutex_);
  if (!noted_failure_ && failure.kind != os::Failure::Kind::cancelled) noted_failure_ = failure;
}

std::optional<os::Failure> Peer::take_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(noted_failure_, std::nullopt);
}

void Peer::flush() {
  const std::lock_guard lock(mutex_);
  if (awaiting_room_) write_outbox();
}

bool Peer::is_flushed() {
  const std::lock_guard lock(mutex_);
  return outbox_.empty();
}

void Peer::write_outbox() {
  try {
    while (!outbox_.empty()) {
      Outgoing& next = outbox_.front();
      const iovec rest{next.bytes.data() + next.sent, next.bytes.size() - next.sent};
      const std::size_t count =
          os::send_some(*socket_, {&rest, 1}, next.sent == 0 ? next.attached.get() : nullptr);
      if (count == 0) break;
      next.sent += count;
      if (next.sent == next.bytes.size()) outbox_.pop_front();
    }
  } catch (const PeerLost&) {
    // The reading side reports the loss, once it has read what the peer sent before it went.
    outbox_.clear();
    ::shutdown(socket_->get(), SHUT_RDWR);
  }
  if (awaiting_room_ == outbox_.empty()) {
    awaiting_room_ = !outbox_.empty();
    reactor_.watch_writable(socket_->get(), awaiting_room_);
  }
}

std::optional<wire::Frame> Peer::receive() {
  const std::size_t before = reader_.received();
  std::optional<wire::Frame> frame = reader_.read(*socket_);
  if (frame || reader_.received() != before) last_heard_ = os::Clock::now();
  if (frame && wire::is_flushed_for(frame->type)) ++handled_;
  return frame;
}

void Peer::close_socket() {
  const std::lock_guard lock(mutex_);
  reactor_.unwatch(socket_->get());
  socket_ = nullptr;
  outbox_.clear();
  awaiting_room_ = false;
}

}  // namespace peerlane::peers
