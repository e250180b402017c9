// The text forms of lanes, routes and devices.

#include <fmt/core.h>

#include <charconv>
#include <stdexcept>

#include "peerlane/device.hpp"
#include "route/lanes.hpp"

namespace peerlane {

std::string_view to_string(Lane lane) {
  constexpr std::array<std::string_view, route::all_lanes.size()> names{"local", "cuda_ipc", "shm", "rdma",
                                                                        "tcp"};
  const auto number = static_cast<std::size_t>(lane);
  return number < names.size() ? names[number] : "unknown";
}

Lane parse_lane(std::string_view name) {
  for (const Lane lane : route::all_lanes) {
    if (to_string(lane) == name) return lane;
  }
  throw std::invalid_argument(fmt::format("unknown lane '{}'; the lanes are {}", name,
                                          to_string(route::LaneSet::of(route::all_lanes))));
}

std::string route::to_string(LaneSet lanes) {
  std::string text;
  for (const Lane lane : all_lanes) {
    if (lanes.has(lane)) text.append(text.empty() ? "" : ", ").append(peerlane::to_string(lane));
  }
  return "[" + text + "]";
}

std::string to_string(const Route& route) {
  std::string text =
      fmt::format("{}{}: {}", to_string(route.lane), route.fallback ? " (fallback)" : "", route.method);
  for (const std::string& reason : route.reasons) text += "\n  " + reason;
  return text;
}

std::string to_string(Device device) {
  return device.is_cuda() ? fmt::format("cuda:{}", device.index()) : "cpu";
}

Device parse_device(std::string_view name) {
  constexpr std::string_view prefix = "cuda:";
  if (name == "cpu") return Device::cpu();
  if (name == "cuda") return Device::cuda();
  if (name.starts_with(prefix)) {
    int index = -1;
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + prefix.size(), end, index).ptr == end && index >= 0)
      return Device::cuda(index);
  }
  throw std::invalid_argument(fmt::format("unknown device '{}'; use 'cpu' or 'cuda:N'", name));
}

}  // namespace peerlane
