#pragma once

// NVRTC has no standard headers, so this includes none.

namespace peerlane {

/// What a kernel takes, by value, to wait for a signal. Kernels are compiled against this layout, so a change
/// to it needs a new version.
struct DeviceSignal {
  static constexpr unsigned long current_version = 1;

  unsigned long version = current_version;
  /// Both are in pinned host memory.
  const unsigned long* value = nullptr;
  /// Not zero while waiting is pointless: its peers are lost, or its context is closed.
  const unsigned long* broken = nullptr;
};

}  // namespace peerlane
