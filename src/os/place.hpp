#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace peerlane::os {

/// Where in its machine a device or some memory is.
struct Place {
  std::int32_t numa_node = -1;
  /// From the root complex down, such as "pci0000:00/0000:00:01.0/0000:01:00.0". Empty if unknown.
  std::string pci_path{};

  friend auto operator<=>(const Place&, const Place&) = default;
};

/// Of a device's folder in sysfs. What cannot be read stays unknown.
Place place_of_device(const std::string& folder);
Place place_of_pci_device(std::string_view bus_id);
Place place_of_host_memory(std::uint64_t address);

}  // namespace peerlane::os
