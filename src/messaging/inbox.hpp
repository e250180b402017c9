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
  Item pop();

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
  std::int64_t cost_ = 0;
  bool has_overflowed_ = false;
  os::Fd flag_;  ///< Gone once closed.
};

}  // namespace peerlane::messaging
