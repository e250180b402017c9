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

/// The way that a copy takes from one GPU to another, and why it takes no better one.
struct GpuRoute {
  enum class Kind : std::uint8_t {
    direct,  ///< By peer access, or within one GPU.
    relay,   ///< Through the memory of a third GPU.
    staged,  ///< Through the host's memory, or out through one NIC and in through another.
  };
  enum class Engine : std::uint8_t { copy_engine, kernel };

  /// From one of the hops to the next.
  struct Step {
    std::string from;
    std::string to;
    std::string link;   ///< Such as "NV12", "PIX", "PCIe" or "network".
    std::string mover;  ///< Who moves the bytes: `from` pushes them, and `to` pulls them.

    friend bool operator==(const Step&, const Step&) = default;
  };

  Kind kind = Kind::direct;
  /// Where the bytes pass, both ends included, such as "GPU0", "host", "GPU5".
  std::vector<std::string> hops;
  std::vector<Step> steps;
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

// The enumerator's own name.
PEERLANE_API std::string_view to_string(GpuRoute::Kind kind);
PEERLANE_API std::string_view to_string(GpuRoute::Engine engine);

/// The kind, hops, method and estimate, then the reasons, one a line.
PEERLANE_API std::string to_string(const GpuRoute& route);

}  // namespace peerlane
