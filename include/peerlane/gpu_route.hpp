#pragma once

// What a `Topology` answers when it is asked the way. Devices are named by their ids.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "peerlane/export.hpp"
#include "peerlane/hardware.hpp"

namespace peerlane {

/// From one hop of a route to the next.
struct RouteStep {
  std::string src;
  std::string dst;
  std::string link;   ///< Such as "NV12", "PIX", "PCIe" or "network".
  std::string mover;  ///< Who moves the bytes: `src` pushes them, and `dst` pulls them.

  friend bool operator==(const RouteStep&, const RouteStep&) = default;
};

/// The way that a copy takes from one GPU to another, and why it takes no better one.
struct GpuRoute {
  enum class Engine : std::uint8_t { copy_engine, kernel };

  RouteKind kind = RouteKind::direct;
  /// Where the bytes pass, both ends included, such as "GPU0", "host", "GPU5".
  std::vector<std::string> hops;
  std::vector<RouteStep> steps;
  Engine engine = Engine::copy_engine;
  /// Such as "pushed by GPU0 over NV12".
  std::string method;
  /// That of the slowest step. Unknown if that of any step is.
  std::optional<Bandwidth> bandwidth;
  /// An estimate of the whole copy's time.
  std::optional<double> seconds;
  /// One line for each other route that was ruled out, with the cause and any cure.
  std::vector<std::string> reasons;

  friend bool operator==(const GpuRoute&, const GpuRoute&) = default;
};

/// The chain of peer links between two GPUs whose slowest link is the fastest.
struct WidestPath {
  std::vector<std::string> hops;  ///< Both ends included.
  std::optional<Bandwidth> bandwidth;

  friend bool operator==(const WidestPath&, const WidestPath&) = default;
};

struct NearestNic {
  std::string nic;
  LinkClass link_class = LinkClass::unknown;
  /// Between the GPU and the network. Unknown if the NIC's rate is.
  std::optional<Bandwidth> bandwidth;
  /// One line for each other NIC, with why it comes second.
  std::vector<std::string> reasons;

  friend bool operator==(const NearestNic&, const NearestNic&) = default;
};

/// The enumerator's own name.
PEERLANE_API std::string_view to_string(GpuRoute::Engine engine);

/// The kind, hops, method and estimate, then the reasons, one a line.
PEERLANE_API std::string to_string(const GpuRoute& route);

}  // namespace peerlane
