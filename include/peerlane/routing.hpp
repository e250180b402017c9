#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "peerlane/export.hpp"
#include "peerlane/link_class.hpp"

namespace peerlane {

/// Which GPU moves the bytes between two that use peer access.
enum class PeerMode : std::uint8_t {
  automatic,
  read,   ///< The destination's GPU pulls them.
  write,  ///< The source's GPU pushes them.
};

/// "auto", "read" or "write".
PEERLANE_API std::string_view to_string(PeerMode mode);

/// Takes those names, and throws `std::invalid_argument` for any other.
PEERLANE_API PeerMode parse_peer_mode(std::string_view name);

/// How copies between two GPUs may go. A context reads what is left unset from `PEERLANE_<OPTION>`.
/// `Topology::route` reads no variable.
struct Routing {
  /// Lets a relay over NVLink take the place of peer access over PCIe, where it is faster. Default: true.
  std::optional<bool> prefer_nvlink{};
  /// The farthest class of pair that may use peer access. `nvlink` includes `nvswitch`, and `self` allows
  /// none. Default: `sys`, which allows all.
  std::optional<LinkClass> max_peer_class{};
  /// A copy of fewer bytes is staged through the host. Default: 0.
  std::optional<std::uint64_t> min_peer_size{};
  /// Default: `automatic`.
  std::optional<PeerMode> peer_mode{};
  /// The GPUs that may relay, each as the N of "cuda:N". Default: those on which the process has a CUDA
  /// context already, and for `Topology::route` all.
  std::optional<std::vector<int>> relays{};
  /// How long a copy of a pair's trial may take before the pair counts as stalled. Default: 2 s.
  std::optional<std::chrono::duration<double>> trial_timeout{};

  friend bool operator==(const Routing&, const Routing&) = default;
};

/// Takes what `parse_link_class` takes but "unknown", and "none" for `self`.
PEERLANE_API LinkClass parse_peer_class(std::string_view name);

/// `routing` as a context would take it: with what is unset read from the environment, and otherwise given
/// its default. Only `relays` may stay unset. Throws `std::invalid_argument` for a bad value.
PEERLANE_API Routing with_defaults(Routing routing);

}  // namespace peerlane
