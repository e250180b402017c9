#pragma once

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

namespace peerlane::cli {

/// Threads that run one job together and sleep between jobs, so that no ceiling pays for starting them.
class Team {
 public:
  using Job = std::function<void(int member)>;

  /// The thread that calls `run` is member 0.
  explicit Team(int size);

  int size() const { return static_cast<int>(threads_.size()) + 1; }

  /// Returns when every member has finished, and throws the first exception of any.
  void run(const Job& job);

 private:
  void serve(const std::stop_token& stop, int member);
  void work(int member);

  std::mutex mutex_;
  std::condition_variable_any started_;
  std::condition_variable finished_;
  const Job* job_ = nullptr;
  std::uint64_t jobs_started_ = 0;
  int working_ = 0;
  std::exception_ptr error_;
  std::vector<std::jthread> threads_;
};

/// One of `count` equal parts, which start on cache lines.
std::span<std::byte> part_of(std::span<std::byte> whole, int index, int count);

}  // namespace peerlane::cli
