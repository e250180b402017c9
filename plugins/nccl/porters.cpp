#include "porters.hpp"

#include <pthread.h>

#include <algorithm>
#include <cstring>
#include <system_error>
#include <utility>

namespace peerlane::nccl {
namespace {

/// Waking a thread costs NCCL's own as much as a copy, so one stays up for the next step.
constexpr std::chrono::microseconds linger{100};

}  // namespace

Porters::~Porters() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  called_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

Porters::Ticket Porters::copy(void* dst, const void* src, std::size_t bytes, std::function<void()> sequel) {
  // NOLINTNEXTLINE(modernize-make-shared): older Clang cannot make an aggregate that way
  const std::shared_ptr<Errand> errand(new Errand{dst, src, bytes, std::move(sequel)});
  const std::lock_guard lock(mutex_);
  waiting_.push_back(errand);
  has_work_ = true;
  if (waiting_.size() > 1) call_for_help();
  return errand;
}

bool Porters::lend_a_hand() {
  if (!has_work_) return false;
  std::unique_lock lock(mutex_);
  if (waiting_.empty()) return false;
  const auto place = running_.insert(running_.end(), waiting_.front());
  Errand& errand = *waiting_.front();
  waiting_.pop_front();
  has_work_ = !waiting_.empty();
  lock.unlock();

  std::memcpy(errand.dst, errand.src, errand.bytes);
  errand.is_copied = true;
  if (errand.sequel) std::exchange(errand.sequel, {})();

  lock.lock();
  running_.erase(place);
  return true;
}

void Porters::catch_up() {
  std::unique_lock lock(mutex_);
  std::vector<Ticket> earlier(running_.begin(), running_.end());
  earlier.insert(earlier.end(), waiting_.begin(), waiting_.end());
  for (const Ticket& errand : earlier) {
    while (!errand->is_copied || std::ranges::count(running_, errand) > 0) {
      lock.unlock();
      if (!lend_a_hand()) std::this_thread::yield();
      lock.lock();
    }
  }
}

void Porters::call_for_help() {
  if (asleep_ > wakings_) {
    ++wakings_;
    called_.notify_one();
  } else if (std::ssize(threads_) < most_threads_) {
    try {
      threads_.emplace_back([this] { work(); });
    } catch (const std::system_error&) {
      most_threads_ = static_cast<int>(threads_.size());
    }
  }
}

void Porters::work() {
  using Clock = std::chrono::steady_clock;
  ::pthread_setname_np(::pthread_self(), "peerlane-porter");
  while (true) {
    for (auto until = Clock::now() + linger; Clock::now() < until;) {
      if (lend_a_hand()) {
        until = Clock::now() + linger;
      } else {
        std::this_thread::yield();
      }
    }
    std::unique_lock lock(mutex_);
    ++asleep_;
    called_.wait(lock, [this] { return wakings_ > 0 || is_closing_; });
    if (is_closing_) return;
    --asleep_;
    --wakings_;
  }
}

}  // namespace peerlane::nccl
