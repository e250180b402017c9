#pragma once

#include <optional>
#include <string>
#include <vector>

#include "os/place.hpp"
#include "peerlane/options.hpp"
#include "verbs/gids.hpp"
#include "verbs/registration.hpp"

namespace peerlane::verbs {

/// An RDMA device. A process opens each once, and keeps it.
struct Device {
  std::string name;
  os::Place place;
  Handle<ibv_context> context;
  Handle<ibv_pd> domain{};
  int port_count = 0;
  /// The READs that a queue pair may have under way, in either direction.
  int reads_at_once = 0;
  RegistrationCache registrations{};
};

/// What a fabric's administrator prescribes, from PEERLANE_PKEY_INDEX, PEERLANE_SERVICE_LEVEL and
/// PEERLANE_TRAFFIC_CLASS.
struct FabricSettings {
  std::uint8_t pkey_index = 0;
  std::uint8_t service_level = 0;
  std::uint8_t traffic_class = 0;
};

/// One of a device's ports, as it was when it was looked at.
struct Port {
  Device* device = nullptr;
  std::uint8_t number = 1;
  /// The device's, and ":2" for a second port.
  std::string name;
  bool is_infiniband = false;
  /// RoCE does, and so may a virtual function on InfiniBand.
  bool needs_global_route = false;
  FabricSettings fabric{};
  std::uint16_t lid = 0;
  std::uint8_t mtu = 0;  ///< As `ibv_mtu`.
  std::uint32_t largest_message = 0;
  std::uint32_t mbit_per_s = 0;
  std::vector<Gid> gids{};
  /// Why it cannot be used. Empty if it can.
  std::string obstacle{};
};

/// Which ports to use, and how.
struct Wishes {
  /// Names of devices or ports. By default all.
  std::optional<std::vector<std::string>> nics{};
  std::optional<int> gid_index{};
  FabricSettings fabric{};
};

/// Those of the options, with the settings in the environment. Throws `std::invalid_argument` for a bad one.
Wishes wishes_of(const Options& resolved);

struct Survey {
  std::vector<Port> usable;
  std::vector<Port> unusable;
  /// Why none is usable, if so.
  std::string obstacle;
  /// None is, though the wishes show that one was meant to be.
  bool is_unexpected = false;
};

Survey survey(const Wishes& wishes);

/// The usable port of that name, as it is now. Throws `Error` with the cause.
Port find_port(const std::string& name, const Wishes& wishes);

/// On every device that has been opened.
void forget_registrations(RegistrationCache::Owner owner);

}  // namespace peerlane::verbs
