#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "peerlane/export.hpp"

namespace peerlane {

/// The ways that bytes travel. The numbers travel on the wire: only append.
enum class Lane : std::uint8_t { local, cuda_ipc, shm, rdma, tcp };

PEERLANE_API std::string_view to_string(Lane lane);

/// Throws `std::invalid_argument`, listing the known names, for any other.
PEERLANE_API Lane parse_lane(std::string_view name);

/// The path that a transfer takes, and why it takes no faster one.
struct Route {
  Lane lane = Lane::local;
  /// What moves the bytes, such as "one GPU kernel on the mapped far memory".
  std::string method;
  /// True if a faster path should have worked. Under `strict` that is an error instead.
  bool fallback = false;
  /// One line for each faster path that was ruled out, with the cause and any cure.
  std::vector<std::string> reasons;
};

/// The lane and method, then the reasons, one a line.
PEERLANE_API std::string to_string(const Route& route);

}  // namespace peerlane
