#include "messaging/inbox.hpp"

#include <sys/eventfd.h>

#include "os/log.hpp"
#include "os/ordered_by_peer.hpp"
#include "peerlane/error.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::messaging {

namespace {

/// Connected peers stop at their windows. This bounds what peers that have gone leave behind.
constexpr std::int64_t max_cost = std::int64_t{1} << 30;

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
  });
}

std::optional<Inbox::Item> Inbox::next(os::Deadline deadline) {
  std::unique_lock lock(mutex_);
  os::wait_until(changed_, lock, deadline, [&] { return !items_.empty() || !flag_; });
  if (items_.empty()) return std::nullopt;
  Item item = pop();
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
  // Twice the window, since several of its threads may find room at once.
  if (!item.is_loss && (item.peer->notices.waiting += cost_of(item)) > 2 * wire::Notice::window)
    throw Error("it sent more notices than it had room for");
  if (items_.empty()) ::eventfd_write(flag_.get(), 1);
  cost_ += cost_of(item);
  items_.push_back(std::move(item));
  if (cost_ > max_cost && !std::exchange(has_overflowed_, true))
    os::log(LogLevel::warning, "1 GiB of events are unread, so the oldest are dropped; call next_event()");
  while (cost_ > max_cost) pop();
  changed_.notify_one();
}

Inbox::Item Inbox::pop() {
  Item item = std::move(items_.front());
  items_.pop_front();
  cost_ -= cost_of(item);
  if (item.is_loss) return item;
  auto& [waiting, read] = item.peer->notices;
  waiting -= cost_of(item);
  if ((read += cost_of(item)) >= wire::Notice::window / 64)
    item.peer->send(wire::NoticesRead{static_cast<std::uint32_t>(std::exchange(read, 0))});
  return item;
}

}  // namespace peerlane::messaging
