#include "bench/team.hpp"

#include <algorithm>
#include <utility>

namespace peerlane::cli {

Team::Team(int size) {
  for (int member = 1; member < size; ++member) {
    threads_.emplace_back([this, member](const std::stop_token& stop) { serve(stop, member); });
  }
}

void Team::run(const Job& job) {
  if (threads_.empty()) return job(0);
  {
    const std::lock_guard lock(mutex_);
    job_ = &job;
    working_ = size();
    ++jobs_started_;
  }
  started_.notify_all();
  work(0);
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [this] { return working_ == 0; });
  if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
}

void Team::serve(const std::stop_token& stop, int member) {
  for (std::uint64_t jobs_done = 0;; ++jobs_done) {
    {
      std::unique_lock lock(mutex_);
      if (!started_.wait(lock, stop, [&] { return jobs_started_ > jobs_done; })) return;
    }
    work(member);
  }
}

void Team::work(int member) {
  std::exception_ptr error;
  try {
    (*job_)(member);
  } catch (...) {
    error = std::current_exception();
  }
  const std::lock_guard lock(mutex_);
  if (!error_) error_ = std::move(error);
  if (--working_ == 0) finished_.notify_one();
}

std::span<std::byte> part_of(std::span<std::byte> whole, int index, int count) {
  constexpr std::size_t cache_line = 64;
  const std::size_t each = (whole.size() / count / cache_line + 1) * cache_line;
  const std::size_t start = std::min(each * index, whole.size());
  return whole.subspan(start, std::min(each, whole.size() - start));
}

}  // namespace peerlane::cli
