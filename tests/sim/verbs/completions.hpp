#pragma once

// Completion queues and channels. They have locks of their own, so that polling does not hold up the NIC.

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "api.hpp"
#include "descriptor.hpp"

namespace peerlane::sim::verbs {

/// How many places of a work queue are taken. As on hardware, only polling a completion frees any.
using Occupancy = std::shared_ptr<std::atomic<std::uint32_t>>;

struct Completion {
  ibv_wc report{};
  Occupancy queue;
  std::uint32_t places = 1;  ///< Its own, and those of the unsignalled requests before it.
  bool solicited = false;
};

class Channel : public ibv_comp_channel {
 public:
  explicit Channel(ibv_context* owner);

  void announce(ibv_cq* queue);
  /// Null, with errno, if the descriptor is non-blocking and there is no event, or if a signal comes.
  ibv_cq* next_event();
  void acknowledge(ibv_cq* queue, unsigned events);
  /// Drops the queue's unread events, and waits until the others are acknowledged.
  void forget(ibv_cq* queue);

 private:
  void make_unreadable();

  Descriptor readiness_;
  std::mutex lock_;
  std::condition_variable acknowledged_;
  std::deque<ibv_cq*> events_;
  std::map<ibv_cq*, unsigned> unacknowledged_;
};

class CompletionQueue : public ibv_cq {
 public:
  CompletionQueue() : ibv_cq{} {}

  void add(Completion completion);
  /// Negative for good once the queue has overflowed.
  int poll(std::span<ibv_wc> reports);
  /// For one event, from the next completion that is added.
  void arm(bool solicited_only);

  int users = 0;  ///< Under the NIC's lock.

 private:
  enum class Armed { no, for_solicited, for_any };

  std::mutex lock_;
  std::deque<Completion> completions_;
  Armed armed_ = Armed::no;
  bool overflowed_ = false;
};

inline CompletionQueue& queue_of(ibv_cq* queue) { return *static_cast<CompletionQueue*>(queue); }
inline Channel& channel_of(ibv_comp_channel* channel) { return *static_cast<Channel*>(channel); }

/// Hardware fills in no more than this when a request fails, so the opcode is nonsense.
ibv_wc failure_report(const ibv_qp& queue_pair, std::uint64_t id, ibv_wc_status status);

}  // namespace peerlane::sim::verbs
