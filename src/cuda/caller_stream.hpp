#pragma once

#include <optional>

#include "cuda/driver.hpp"

namespace peerlane::cuda {

/// A stream that the application passed in. It is good only during that call, and on that thread.
struct CallerStream {
  int gpu = 0;
  StreamHandle handle = nullptr;
  /// The graph that it is being captured into, if any.
  GraphHandle capture = nullptr;

  /// `default_gpu` says whose default stream is meant. Throws `std::invalid_argument` for what is no stream.
  static CallerStream of(void* handle, std::optional<int> default_gpu);
};

}  // namespace peerlane::cuda
