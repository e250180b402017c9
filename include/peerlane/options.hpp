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
  /// "local" (default: this machine only), "auto", interfaces such as "eth0,eth1", an IP address, or
  /// "host:port". Any of the others may end in ":port" too.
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
  /// Where others reach this context from beyond a NAT or outside a container: "host" or "host:port", or
  /// several with commas. Without a port, it is the one listened on.
  std::optional<std::string> advertise{};
  /// TLS 1.3 between machines. It rules out `rdma`, NVLink between machines, and peers that do not encrypt.
  /// Default: false.
  std::optional<bool> encrypt{};
  /// The RDMA devices allowed, such as "mlx5_0", or "mlx5_0:2" for one port. Default: all.
  std::optional<std::vector<std::string>> nics{};
  /// The entry of a RoCE port's GID table to use. Default: chosen by its type and address.
  std::optional<int> gid_index{};
};

}  // namespace peerlane
