#pragma once

// A device with its one port: what it says of itself, its addresses, and how it is broken.

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "api.hpp"
#include "verbs/hooks.hpp"

namespace peerlane::sim::verbs {

constexpr int only_port = 1;
constexpr int gid_table_length = 16;
constexpr std::uint32_t max_queue_pairs = 4096;
constexpr std::uint32_t max_queue_depth = 32768;
constexpr std::uint32_t max_scatter_entries = 30;
constexpr std::uint32_t max_inline_bytes = 512;
constexpr int max_completions = (1 << 22) - 1;
constexpr int max_reads_in_flight = 16;

/// A GID, or a LID in its last two bytes.
using NetworkAddress = std::array<std::uint8_t, 16>;

struct Path {
  NetworkAddress source{};
  NetworkAddress destination{};
  bool routes = false;

  [[nodiscard]] bool is_reverse_of(const Path& other) const {
    return routes && other.routes && source == other.destination && destination == other.source;
  }
};

struct Device : ibv_device {
  /// `entry` is one of PEERLANE_SIM_NICS.
  Device(const std::string& entry, int host, int index);

  /// Refuses an address vector that this kind of port cannot use.
  [[nodiscard]] Path path_for(const ibv_ah_attr& vector) const;

  [[nodiscard]] bool is_cut() const { return bytes_until_cut == 0 || port.state != IBV_PORT_ACTIVE; }
  /// How many of `bytes` pass before the port is cut. They count as passed.
  std::size_t admit(std::size_t bytes);

  std::uint64_t guid;  ///< Big-endian.
  ibv_port_attr port{};
  std::vector<ibv_gid_entry> gids;

  std::uint64_t bytes_until_cut = unlimited;
  bool delayed = false;
  Counters counters;

 private:
  void apply_option(const std::string& option);
  void add_gid(const NetworkAddress& gid, ibv_gid_type type);
};

std::deque<Device> devices_from_environment();
std::uint64_t memlock_from_environment();

struct Context : ibv_context {
  int users = 0;  ///< Domains, channels and completion queues.
};

struct Domain : ibv_pd {
  int users = 0;  ///< Regions and queue pairs.
};

inline Device& device_of(const ibv_context* context) { return *static_cast<Device*>(context->device); }
inline int& users_of(ibv_context* context) { return static_cast<Context*>(context)->users; }
inline int& users_of(ibv_pd* domain) { return static_cast<Domain*>(domain)->users; }

}  // namespace peerlane::sim::verbs
