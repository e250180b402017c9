#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace peerlane::nccl {

/// Threads that copy messages in host memory, since NCCL's one thread would limit a rank to one core's
/// `memcpy`. They are only help: whoever waits for a copy must `lend_a_hand`.
class Porters {
 public:
  struct Errand {
    void* dst;
    const void* src;
    std::size_t bytes;
    /// Runs after the copy, if there is one. It must not throw.
    std::function<void()> sequel;
    std::atomic<bool> is_copied = false;
  };
  using Ticket = std::shared_ptr<const Errand>;

  /// Starts no thread until two errands wait at once.
  explicit Porters(int most_threads) : most_threads_(most_threads) {}
  Porters(const Porters&) = delete;
  Porters& operator=(const Porters&) = delete;
  ~Porters();

  bool has_threads() const { return most_threads_ > 0; }

  Ticket copy(void* dst, const void* src, std::size_t bytes, std::function<void()> sequel = {});

  /// Runs the oldest errand that waits. False if there is none.
  bool lend_a_hand();

  /// Returns once the errands that were given before have ended, with their sequels.
  void catch_up();

 private:
  void work();
  void call_for_help();

  std::mutex mutex_;
  std::condition_variable called_;
  std::deque<std::shared_ptr<Errand>> waiting_;
  /// Whether any waits, for those who poll.
  std::atomic<bool> has_work_ = false;
  std::list<Ticket> running_;
  int asleep_ = 0;
  int wakings_ = 0;
  bool is_closing_ = false;
  std::atomic<int> most_threads_;
  std::vector<std::thread> threads_;
};

}  // namespace peerlane::nccl
