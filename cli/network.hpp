#pragma once

// This machine's ways to others, as a context with the `PEERLANE_` variables would find them.

#include <cstdint>
#include <string>
#include <vector>

namespace peerlane::cli {

struct PortGid {
  int index = 0;
  /// "InfiniBand", "RoCE v1" or "RoCE v2".
  std::string type;
  std::string address;
};

struct RdmaPort {
  std::string name;
  /// "InfiniBand" or "Ethernet". Like the figures, it is known only of an active port.
  std::string link_layer{};
  std::uint32_t mbit_per_s = 0;
  std::uint32_t mtu = 0;
  /// Those that may be chosen, best first.
  std::vector<PortGid> gids{};
  /// Why it cannot be used. Empty if it can.
  std::string obstacle{};
};

struct NetworkInterface {
  std::string name;
  /// "network", "bridge" or "loopback".
  std::string kind;
  std::vector<std::string> addresses{};
  std::uint32_t mbit_per_s = 0;  ///< 0 if unknown.
  /// By `listen="auto"`.
  bool is_offered = false;
};

struct Network {
  std::vector<RdmaPort> ports;
  /// Why no port is usable, if so.
  std::string against_rdma;
  /// In the order in which they are offered.
  std::vector<NetworkInterface> interfaces;
  bool encrypts = false;

  bool has_rdma() const { return against_rdma.empty(); }
};

/// Opens the RDMA devices, and sends nothing.
Network discover_network();

/// Such as "100 Gb/s". Empty for 0.
std::string format_link_rate(std::uint32_t mbit_per_s);

/// Such as "3 (RoCE v2, 10.0.0.2)".
std::string to_string(const PortGid& gid);

/// For every context of this process and of those that it starts. Call it before there are threads.
void encrypt_every_context();

}  // namespace peerlane::cli
