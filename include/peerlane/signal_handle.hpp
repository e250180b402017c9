#pragma once

#include <cstdint>

namespace peerlane {

/// What a kernel takes, by value, to wait for a signal. Kernels are compiled against this layout, so a change
/// to it needs a new version.
struct DeviceSignal {
  static constexpr std::uint64_t current_version = 1;

  std::uint64_t version = current_version;
  /// Both are in pinned host memory.
  const std::uint64_t* value = nullptr;
  /// Not zero while waiting is pointless: its peers are lost, or its context is closed.
  const std::uint64_t* broken = nullptr;
};

}  // namespace peerlane
