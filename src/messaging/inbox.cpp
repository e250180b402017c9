#include "messaging/inbox.hpp"

#include <sys/eventfd.h>

#include "os/log.hpp"
#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::messaging {

namespace {

/// Connected peers stop at their windows. This bounds what peers that have gone leave behind.
constexpr std::int64_t max_left_behind = std::int64_t{1} << 30;

std::int64_t cost_of(const Inbox::Item& item) {
  constexpr std::int64_t of_a_lost_peer = 4096;
  return item.is_loss ? of_a_lost_peer : wire::Notice::cost(item.data.size());
}

}  // namespace

Inbox::Inbox(peers::Roster& roster)
    : flag_(os::Fd::checked(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "eventfd")) {
  roster.on<wire::Notice>([this](const peers::SharedPeer& peer, wire::Notice notice) {
    if (notice.data.size() > wire::Notice::max_bytes) wire::throw_malformed();
    const os::OrderedByPeer after_its_bytes{};
    push({false, peer, std::move(notice.data)});
  });
  roster.on_loss([this, &roster](const peers::SharedPeer& peer) {
    // A context is lost with the last of its connections.
    if (!roster.is_listed_beside(*peer)) push({true, peer, peer->loss().message});
    note_gone(*peer);
  });
}

std::optional<Inbox::Item> Inbox::next(os::Deadline deadline) {
  std::unique_lock lock(mutex_);
  os::wait_until(changed_, lock, deadline, [&] { return !items_.empty() || !flag_; });
  if (items_.empty()) return std::nullopt;
  Item item = std::move(items_.front());
  items_.pop_front();
  note_taken(item);
  eventfd_t raised = 0;
  if (items_.empty()) ::eventfd_read(flag_.get(), &raised);
  return item;
}

int Inbox::fd() const {
  const std::lock_guard lock(mutex_);
  return flag_.get();
}

void Inbox::close() {
  const std::lock_guard lock(mutex_);
  items_.clear();
  if (flag_) ::eventfd_write(flag_.get(), 1);  // Wakes whoever waits on a duplicate.
  flag_ = {};
  changed_.notify_all();
}

void Inbox::push(Item item) {
  const std::lock_guard lock(mutex_);
  if (!flag_) return;
  std::int64_t& waiting = item.peer->unread.waiting;
  // Twice the window, since several of its threads may find room at once.
  if (!item.is_loss && waiting > 2 * wire::Notice::window)
    throw Error("it sent more notices than it had room for");
  waiting += cost_of(item);
  if (items_.empty()) ::eventfd_write(flag_.get(), 1);
  items_.push_back(std::move(item));
  changed_.notify_one();
}

void Inbox::note_taken(const Item& item) {
  auto& [waiting, taken, has_gone] = item.peer->unread;
  waiting -= cost_of(item);
  if (has_gone) {
    left_behind_ -= cost_of(item);
  } else if ((taken += cost_of(item)) >= wire::Notice::window / 64) {
    item.peer->send(wire::NoticesRead{static_cast<std::uint32_t>(std::exchange(taken, 0))});
  }
}

void Inbox::note_gone(peers::Peer& peer) {
  const std::lock_guard lock(mutex_);
  peer.unread.has_gone = true;
  if ((left_behind_ += peer.unread.waiting) <= max_left_behind) return;
  os::log(LogLevel::warning,
          "peers that have gone have left 1 GiB of unread events, so the older half is dropped; call "
          "next_event()");
  std::erase_if(items_, [&](const Item& item) {
    const bool goes = item.peer->unread.has_gone && left_behind_ > max_left_behind / 2;
    if (goes) note_taken(item);
    return goes;
  });
}

}  // namespace peerlane::messaging
