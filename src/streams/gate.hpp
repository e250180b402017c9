#pragma once

// How a caller's stream waits for the host. It stops at a gate, which only the CPU opens, so that nothing
// which is queued on the GPU stands between it and its release. Kernels that the host will need are queued
// behind the gate in advance, as steps, and told what to do just before each is let through.

#include <array>
#include <memory>
#include <mutex>

#include "copier/copy_call.hpp"
#include "cuda/caller_stream.hpp"

namespace peerlane::streams {

using copier::kernel::Order;

struct Steps {
  enum class Kind {
    none,
    whole,   ///< Both sides are known.
    pack,    ///< Into each order's buffer.
    unpack,  ///< From it.
  };
  static constexpr std::size_t most = 64;

  Kind kind = Kind::none;
  std::size_t count = 0;
  /// The order's buffer is an empty operand, which says where it is likely to be.
  copier::Operand dst{};
  copier::Operand src{};
};

/// A stream passes it once, and a graph once for each replay. A pass that has ended can do nothing to it.
class Gate : public std::enable_shared_from_this<Gate> {
 public:
  using Pass = std::uint64_t;

  Gate(int gpu, Steps steps);

  int gpu() const { return gpu_; }
  const Steps& steps() const { return steps_; }
  /// Null without steps.
  copier::CopyCall* call() { return call_ ? &*call_ : nullptr; }

  /// The gate then stays alive until the stream is past it; but a graph must see to that itself.
  void queue_on(const cuda::CallerStream& stream);

  /// A replay shuts the gate as it gets there. A host node could tell of that, but once 28 of those are
  /// queued, the next launch blocks, and with it every other thread's.
  bool is_replayed() const { return opened_ == wide_open() && words_->opened.value() == 0; }
  /// Once it `is_replayed`. Outside a graph, the one pass is 0.
  Pass begin_replay();

  bool is_reached(Pass pass) const { return has_passed(pass, 0); }
  bool has_passed(Pass pass, std::size_t steps) const;

  /// Lets the next step run. False if the gate is open already.
  bool order(Pass pass, std::size_t step, const Order& order);
  /// Steps that have no order do nothing.
  void open(Pass pass);

 private:
  /// `passed` is 1 at the gate, and grows by one with each step and with the end. `opened` lets it grow.
  struct Words {
    sync::Counter passed;
    sync::Counter opened;
    std::array<Order, Steps::most> orders;
  };

  std::uint64_t wide_open() const { return steps_.count + 1; }
  void open_to(std::uint64_t step);
  void keep_until_passed();

  int gpu_;
  Steps steps_;
  std::optional<copier::CopyCall> call_;
  std::shared_ptr<Words> words_;
  std::mutex mutex_;
  std::atomic<Pass> pass_ = 0;
  /// As the host has last set it.
  std::atomic<std::uint64_t> opened_ = 0;
};

}  // namespace peerlane::streams
