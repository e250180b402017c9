#pragma once

// Which NICs a transfer between machines uses, and how much it gives to each.

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "os/ip_address.hpp"
#include "os/place.hpp"
#include "route/lanes.hpp"

namespace peerlane::route {

/// A network interface, or a port of an RDMA device.
struct Nic {
  std::string name;
  os::Place place{};
  std::uint32_t mbit_per_s = 0;  ///< 0 if unknown.
  /// Best first. Those of an RDMA port are its GIDs.
  std::vector<os::IpAddress> addresses{};
  bool is_infiniband = false;
};

/// One NIC on either side.
struct Rail {
  Lane lane = Lane::tcp;
  Nic near{};
  Nic far{};

  /// The slower end's. 0 if neither is known.
  std::uint32_t mbit_per_s() const;
};

struct AddressPair {
  os::IpAddress near;
  os::IpAddress far;
};

/// The two of one family that are most alike, and so likeliest to be of one subnet.
std::optional<AddressPair> match_addresses(const Nic& near, const Nic& far);

/// Every pair of RDMA ports that might reach each other. Ports of equal rank on both sides come first, since
/// clusters are cabled that way.
std::vector<Rail> pair_ports(std::span<const Nic> near, std::span<const Nic> far);

struct RankedRail {
  std::size_t rail = 0;
  /// The rails of a tier are equally good, and are used together.
  int tier = 0;
};

/// Best first: the faster lane, then any that are not much slower than the fastest, then the nearest to the
/// memory on both sides.
std::vector<RankedRail> rank_rails(std::span<const Rail* const> rails, const os::Place& near_memory,
                                   const os::Place& far_memory);

enum class RailHealth : std::uint8_t {
  untried,
  working,
  resting,  ///< It has failed.
  due,      ///< It has failed, and should be tried again.
};

struct RailDuty {
  std::size_t rail = 0;
  /// Only one link should be tried on it, and others must carry the load meanwhile.
  bool is_on_trial = false;
};

/// The rails to use now: the best tier that works, and on trial those that would be better. RDMA rails that
/// work together share no port.
std::vector<RailDuty> choose_rails(std::span<const Rail* const> rails, std::span<const RankedRail> ranking,
                                   std::span<const RailHealth> health);

/// What is known of a link. Rates are in bytes a second, and 0 if they have not been measured.
struct Pace {
  double rate = 0;
  double best_rate = 0;  ///< Among the rails in use.
  bool has_rivals = false;
  std::chrono::nanoseconds round_trip{};
  Lane lane = Lane::tcp;
};

/// The next chunk for that link, of a transfer that is spread over `links` in all.
std::uint64_t chunk_for(const Pace& pace, std::uint64_t transfer_bytes, int links);

}  // namespace peerlane::route
