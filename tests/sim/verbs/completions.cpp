#include "completions.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstdio>

namespace peerlane::sim::verbs {

Channel::Channel(ibv_context* owner)
    : ibv_comp_channel{owner, -1, 0}, readiness_(checked(eventfd(0, EFD_CLOEXEC))) {
  fd = readiness_.get();
}

void Channel::announce(ibv_cq* queue) {
  const std::scoped_lock locked(lock_);
  events_.push_back(queue);
  eventfd_write(fd, 1);
}

void Channel::make_unreadable() {
  eventfd_t ignored = 0;
  eventfd_read(fd, &ignored);
}

ibv_cq* Channel::next_event() {
  std::unique_lock locked(lock_);
  while (events_.empty()) {
    locked.unlock();
    if ((fcntl(fd, F_GETFL) & O_NONBLOCK) != 0) {
      errno = EAGAIN;
      return nullptr;
    }
    pollfd readable{fd, POLLIN, 0};
    if (::poll(&readable, 1, -1) < 0) return nullptr;
    locked.lock();
  }
  ibv_cq* queue = events_.front();
  events_.pop_front();
  ++unacknowledged_[queue];
  if (events_.empty()) make_unreadable();
  return queue;
}

void Channel::acknowledge(ibv_cq* queue, unsigned events) {
  const std::scoped_lock locked(lock_);
  unacknowledged_[queue] -= events;
  acknowledged_.notify_all();
}

void Channel::forget(ibv_cq* queue) {
  std::unique_lock locked(lock_);
  if (std::erase(events_, queue) > 0 && events_.empty()) make_unreadable();
  while (
      !acknowledged_.wait_for(locked, std::chrono::seconds(5), [&] { return unacknowledged_[queue] == 0; })) {
    std::fputs("simulated verbs: ibv_destroy_cq is still waiting for ibv_ack_cq_events\n", stderr);
  }
  unacknowledged_.erase(queue);
}

void CompletionQueue::add(Completion completion) {
  const std::scoped_lock locked(lock_);
  const bool urgent = completion.solicited || completion.report.status != IBV_WC_SUCCESS;
  if (std::ssize(completions_) < cqe) {
    completions_.push_back(std::move(completion));
  } else if (!std::exchange(overflowed_, true)) {
    std::fprintf(stderr, "simulated verbs: a completion queue of %d entries has overflowed\n", cqe);
  }
  if (armed_ == Armed::for_any || (armed_ == Armed::for_solicited && urgent)) {
    armed_ = Armed::no;
    if (channel != nullptr) channel_of(channel).announce(this);
  }
}

int CompletionQueue::poll(std::span<ibv_wc> reports) {
  const std::scoped_lock locked(lock_);
  if (overflowed_) return -EOVERFLOW;
  const std::size_t count = std::min(reports.size(), completions_.size());
  for (ibv_wc& report : reports.first(count)) {
    report = completions_.front().report;
    *completions_.front().queue -= completions_.front().places;
    completions_.pop_front();
  }
  return static_cast<int>(count);
}

void CompletionQueue::arm(bool solicited_only) {
  const std::scoped_lock locked(lock_);
  armed_ = std::max(armed_, solicited_only ? Armed::for_solicited : Armed::for_any);
}

ibv_wc failure_report(const ibv_qp& queue_pair, std::uint64_t id, ibv_wc_status status) {
  ibv_wc report{};
  report.wr_id = id;
  report.status = status;
  report.qp_num = queue_pair.qp_num;
  report.opcode = static_cast<ibv_wc_opcode>(0x7f);
  return report;
}

}  // namespace peerlane::sim::verbs
