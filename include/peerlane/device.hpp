#pragma once

#include <string>
#include <string_view>

#include "peerlane/export.hpp"

namespace peerlane {

/// Where memory lives: the host, or a GPU as the process that owns the memory numbers it.
class Device {
 public:
  constexpr Device() = default;
  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return Device(index); }

  constexpr bool is_cuda() const { return is_cuda_; }
  constexpr int index() const { return index_; }

  friend constexpr bool operator==(Device, Device) = default;

 private:
  constexpr explicit Device(int index) : is_cuda_(true), index_(index) {}

  bool is_cuda_ = false;
  int index_ = 0;
};

/// "cpu" or "cuda:N".
PEERLANE_API std::string to_string(Device device);

/// Takes "cpu", "cuda" or "cuda:N", and throws `std::invalid_argument` otherwise.
PEERLANE_API Device parse_device(std::string_view name);

/// The GPUs that this build can use here: 0 without a driver, or if built without `nvcc`.
/// Initialises the driver, and creates no CUDA context.
PEERLANE_API int gpu_count();

}  // namespace peerlane
