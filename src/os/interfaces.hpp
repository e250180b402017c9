#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "os/ip_address.hpp"
#include "os/place.hpp"

namespace peerlane::os {

struct Interface {
  /// Likeliest to reach other machines first.
  enum class Reach { network, bridge, loopback };

  struct Address {
    IpAddress ip;
    int prefix = 128;  ///< Of its subnet, in IPv6's terms.
  };

  std::string name;
  Reach reach = Reach::network;
  /// IPv4 first. None is link-local in IPv6, since another machine would not know its zone.
  std::vector<Address> addresses{};
  std::uint32_t mbit_per_s = 0;  ///< 0 if unknown.
  Place place{};

  bool has(const IpAddress& ip) const;
};

enum class Which { working, all };

/// Those that have an address, by their reach.
std::vector<Interface> interfaces(Which which = Which::working);

/// Tells this machine's network namespace from others. It only words errors, and decides nothing.
std::uint32_t network_namespace_id();

}  // namespace peerlane::os
