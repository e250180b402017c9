#pragma once

// NVRTC has no standard headers, so this includes none.

#include "peerlane/signal_handle.hpp"

namespace peerlane {

namespace detail {
struct ChannelCounters;
struct ChannelMailbox;
}  // namespace detail

/// What a kernel takes, by value, to use a channel. Kernels are compiled against this layout and those that
/// it points to, so a change to any needs a new version.
struct DeviceChannel {
  static constexpr unsigned long current_version = 1;

  // These stay as they are in every version.
  unsigned long version = current_version;
  /// This end's memory.
  char* near = nullptr;
  unsigned long near_bytes = 0;
  unsigned long far_bytes = 0;
  detail::ChannelMailbox* mailbox = nullptr;

  // The rest are for `peerlane/device.cuh` alone.
  detail::ChannelCounters* counters = nullptr;
  /// The signals that the far end's host thread posts, if it has one.
  DeviceSignal posted{};
  /// Both are null unless this end is direct.
  char* far = nullptr;
  detail::ChannelCounters* far_counters = nullptr;
};

}  // namespace peerlane
