#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "peerlane/lane.hpp"
#include "peerlane/routing.hpp"

namespace peerlane {

using Seconds = std::chrono::duration<double>;

/// How long a call may block. Zero starts the work and throws rather than block; repeating the call polls.
using TimeLimit = std::optional<Seconds>;

/// An option left unset is read from `PEERLANE_<OPTION>`, and otherwise takes its default.
struct Options {
  /// "local" (default: this machine only), "auto", an interface, or "host:port".
  std::optional<std::string> listen{};
  /// The lanes allowed towards peers. Default: all.
  std::optional<std::vector<Lane>> lanes{};
  /// Makes a fallback an error. Default: false.
  std::optional<bool> strict{};
  /// How long a peer may be silent, or a transfer stand still. Default: 10 s.
  std::optional<Seconds> peer_timeout{};
  /// Threads for one large copy, and sockets or rings for one peer. Default: half the cores, 2 to 8.
  std::optional<int> threads{};
  /// How copies between two GPUs may go.
  Routing routing{};
};

}  // namespace peerlane
