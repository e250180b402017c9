#include "peers/peer.hpp"

#include <fmt/core.h>

#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::peers {

Peer::Peer(Terms terms, os::Reactor& reactor)
    : terms_(std::move(terms)),
      rails_(std::exchange(terms_.rails, {}), terms_.name),
      cord_(reactor, terms_.distance == route::Distance::network) {}

os::Process Peer::process() const {
  const std::lock_guard lock(mutex_);
  return process_;
}

void Peer::forget_process() {
  const std::lock_guard lock(mutex_);
  process_ = {};
}

void Peer::throw_if_lost() const {
  if (is_lost()) loss().raise();
}

os::Failure Peer::lost_because(std::string_view cause) const {
  return {os::Failure::Kind::peer_lost, fmt::format("peer {} is lost: {}", name(), cause)};
}

os::Failure Peer::loss_or(os::Failure otherwise) const {
  const bool has_hung_up = cord_.has_hung_up();
  if (is_lost()) return loss();
  return has_hung_up ? lost_because("the connection was closed") : std::move(otherwise);
}

void Peer::drop(std::string_view cause) {
  { const os::OrderedByPeer after_its_end{}; }
  loss_.settle(lost_because(cause));
  cord_.shut();
}

std::string Peer::describe() const {
  return fmt::format("peer {} (last heard {:.1f} s ago)", name(),
                     Seconds(os::Clock::now() - cord_.last_heard()).count());
}

void Peer::send_frame(const wire::Frame& frame) {
  std::string bytes = frame.on_the_wire();
  if (is_lost()) return;
  // Under the lock, so that a `Flush` cannot overtake a frame that its mark counts.
  std::unique_lock lock(mutex_);
  if (wire::is_flushed_for(frame.type)) ++sent_;
  if (cord_.send(std::move(bytes), frame.attached)) return;
  lock.unlock();
  drop("it has left more than 1 GiB of control messages unread");
}

void Peer::check_room_for_notice() const {
  if (notices_unread_ < wire::Notice::window || is_lost()) return;
  throw Unsupported(
      fmt::format("peer {} has left {} MiB of notices unread, which is the limit; it must call next_event()",
                  name(), wire::Notice::window >> 20));
}

void Peer::notify(const std::string& data) {
  notices_unread_ += wire::Notice::cost(data.size());
  send(wire::Notice{data});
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

}  // namespace peerlane::peers
