#pragma once

#include <utility>

namespace peerlane::test::gpu {

/// While this lives, the helpers of `test::gpu` act on that GPU for this thread. Otherwise they act on GPU 0.
class Select {
 public:
  static constexpr int most_gpus = 16;

  explicit Select(int gpu) : outer_(std::exchange(selected(), gpu)) {}
  Select(const Select&) = delete;
  Select& operator=(const Select&) = delete;
  ~Select() { selected() = outer_; }

  static int current() { return selected(); }

 private:
  static int& selected() {
    thread_local int gpu = 0;
    return gpu;
  }

  int outer_;
};

}  // namespace peerlane::test::gpu
