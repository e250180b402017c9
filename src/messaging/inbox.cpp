#include "messaging/inbox.hpp"

#include <sys/eventfd.h>

#include "os/ordered_by_peer.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::messaging {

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
  Item item = std::move(items_.front());
  items_.pop_front();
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
  if (items_.empty()) ::eventfd_write(flag_.get(), 1);
  items_.push_back(std::move(item));
  changed_.notify_one();
}

}  // namespace peerlane::messaging
