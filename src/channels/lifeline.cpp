#include "channels/lifeline.hpp"

#include <utility>

#include "peerlane/error.hpp"

namespace peerlane::channels {

void Lifeline::wake() {
  const std::lock_guard lock(mutex_);
  is_woken_ = true;
  woken_.notify_one();
}

void Lifeline::doze(os::Duration at_most) {
  std::unique_lock lock(mutex_);
  woken_.wait_for(lock, at_most, [this] { return std::exchange(is_woken_, false); });
}

void Lifeline::ask_to_close() {
  should_close_ = true;
  wake();
}

void Lifelines::add(std::shared_ptr<Lifeline> lifeline) {
  const std::lock_guard lock(mutex_);
  if (closed_) throw Error("the context is closed");
  std::erase_if(lifelines_, [](const auto& other) { return other->is_closed(); });
  lifelines_.push_back(std::move(lifeline));
}

bool Lifelines::close_all(os::Deadline deadline) {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const auto lifelines = lifelines_;
  lock.unlock();
  for (const auto& lifeline : lifelines) lifeline->ask_to_close();
  return std::ranges::all_of(lifelines,
                             [&](const auto& lifeline) { return lifeline->await_closed(deadline); });
}

}  // namespace peerlane::channels
