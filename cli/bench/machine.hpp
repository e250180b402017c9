#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "peerlane/device.hpp"

namespace peerlane::cli {

/// The hardware under one side.
struct Machine {
  Device device;
  std::string cpu;
  int cores = 0;
  /// The name of `device`, if it is a GPU.
  std::string gpu;
  std::string kernel;
  std::uint64_t free_host_bytes = 0;
  std::uint64_t free_device_bytes = 0;
};

/// With no device given, takes the first GPU if there is one. Creates the CUDA context of a GPU.
Machine describe_machine(std::optional<Device> device);

}  // namespace peerlane::cli
