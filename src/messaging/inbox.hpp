#pragma once

#include <deque>

#include "peers/roster.hpp"

namespace peerlane::messaging {

/// The events that wait for the application: notices, and the loss of peers.
class Inbox {
 public:
  struct Item {
    bool is_loss;
    peers::SharedPeer peer;
    std::string data;
  };

  explicit Inbox(peers::Roster& roster);

  /// Nothing at the deadline, or once closed.
  std::optional<Item> next(os::Deadline deadline);

  /// Readable while an item waits.
  int fd() const;

  void close();

 private:
  void push(Item item);
  /// Needs the lock.
  void note_taken(const Item& item);
  void note_gone(peers::Peer& peer);

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
  std::int64_t left_behind_ = 0;
  os::Fd flag_;  ///< Gone once closed.
};

}  // namespace peerlane::messaging
