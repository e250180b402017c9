#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <set>
#include <tuple>

#include "wire/ticket.hpp"

namespace peerlane::messaging {

/// The sends and receives that take their place in a tag's order later than they are called: when a graph is
/// replayed, or a stream gets to them. Calls that follow must not overtake them, so they come late as well.
class Latecomers {
 public:
  enum class Direction { out, in };
  using Queue = std::tuple<wire::ContextId, Direction, std::int64_t>;

  class Ticket {
   public:
    Ticket(Latecomers& all, const Queue& queue, bool is_captured) : all_(all) {
      // Nobody waits for a graph, which may never run.
      constexpr std::uint64_t behind_all_calls = std::uint64_t{1} << 63;
      const std::lock_guard lock(all.mutex_);
      key_ = {queue, ++all.tickets_made_ + (is_captured ? behind_all_calls : 0)};
      all.tickets_.insert(key_);
      ++all.count_;
    }
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;

    ~Ticket() {
      const std::lock_guard lock(all_.mutex_);
      all_.tickets_.erase(key_);
      --all_.count_;
    }

    bool is_next() const {
      const std::lock_guard lock(all_.mutex_);
      return *all_.tickets_.lower_bound({key_.first, 0}) == key_;
    }

   private:
    Latecomers& all_;
    std::pair<Queue, std::uint64_t> key_;
  };

  bool any_for(const Queue& queue) {
    if (count_ == 0) return false;
    const std::lock_guard lock(mutex_);
    const auto first = tickets_.lower_bound({queue, 0});
    return first != tickets_.end() && first->first == queue;
  }

 private:
  std::mutex mutex_;
  std::set<std::pair<Queue, std::uint64_t>> tickets_;
  std::uint64_t tickets_made_ = 0;
  std::atomic<std::size_t> count_ = 0;
};

}  // namespace peerlane::messaging
