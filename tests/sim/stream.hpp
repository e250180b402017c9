#pragma once

// A queue of work with a thread of its own. All members need the machine's lock.

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

namespace peerlane::sim {

struct Gpu;
class Stream;

/// A point in a stream: what an event records, and what work and threads wait for.
struct Marker {
  std::shared_ptr<const Stream> stream;
  std::uint64_t position = 0;
};
using Markers = std::vector<Marker>;

bool reached(const Markers& markers);

/// Gives up the lock until all are reached, then throws the GPU's fault if there is one.
void wait_for(const Markers& markers);

/// Runs without the lock. A `Failure` that it throws is the end of all work on that GPU.
using Work = std::function<void()>;

struct Operation {
  Work work;
  bool waits_for_value = false;
};

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  enum class Kind { legacy, blocking, non_blocking };

  static std::shared_ptr<Stream> start(Gpu& gpu, Kind kind);

  /// Blocks while the queue is full. Returns the point just behind the work. A capturing stream only records
  /// the work.
  Marker enqueue(Operation operation, Markers after = {});
  Marker enqueue(Work work) { return enqueue(Operation{std::move(work)}); }

  // The two halves of `enqueue`, for work that is queued as a whole.
  void wait_for_room();
  Marker append(Operation operation, Markers after);

  /// Queued work still runs, and then the thread ends.
  void close();

  /// What a thread that synchronises with this stream waits for.
  [[nodiscard]] Markers outstanding() const;
  [[nodiscard]] Marker tail() const { return {shared_from_this(), queued_}; }
  [[nodiscard]] bool has_reached(std::uint64_t position) const { return finished_ >= position; }
  [[nodiscard]] Gpu& gpu() const { return gpu_; }
  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is_waiting_for_value() const { return waiting_for_value_; }
  [[nodiscard]] bool holds_work_back() const { return waiting_for_value_ && queue_.size() > 1; }

 private:
  struct Item {
    Operation operation;
    Markers after;
  };

  Stream(Gpu& gpu, Kind kind) : gpu_(gpu), kind_(kind) {}
  [[nodiscard]] Markers implicit_order() const;
  void serve();
  void run(const Operation& operation);

  Gpu& gpu_;
  Kind kind_;
  std::deque<Item> queue_;
  std::condition_variable_any wake_;
  std::uint64_t queued_ = 0;
  std::uint64_t finished_ = 0;
  bool closed_ = false;
  bool waiting_for_value_ = false;
};

}  // namespace peerlane::sim
