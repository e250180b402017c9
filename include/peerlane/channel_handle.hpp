#pragma once

// NVRTC has no standard headers, so this includes none.

#include "peerlane/signal_handle.hpp"

namespace peerlane {

namespace detail {
struct ChannelState;
struct ChannelQueue;
}  // namespace detail

/// What a kernel takes, by value, to use a channel. Kernels may use the first four members; the rest are for
/// `peerlane/device.cuh`. They are compiled against this layout, so a change to it needs a new version.
struct DeviceChannel {
  static constexpr unsigned long current_version = 1;

  unsigned long version = current_version;
  /// This end's memory.
  char* near = nullptr;
  unsigned long near_bytes = 0;
  unsigned long far_bytes = 0;

  /// In pinned host memory.
  detail::ChannelState* state = nullptr;
  /// The peer's signals: those that it makes directly, in GPU memory, and those that its host thread posts.
  unsigned long* arrivals = nullptr;
  DeviceSignal posted{};

  /// Of a direct end.
  char* far = nullptr;
  unsigned long* far_arrivals = nullptr;
  unsigned long on_one_gpu = 0;

  /// Of any other end: in pinned host memory, and the count of its requests in GPU memory.
  detail::ChannelQueue* queue = nullptr;
  unsigned long* tickets = nullptr;
};

}  // namespace peerlane
