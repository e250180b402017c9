#include "os/place.hpp"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace peerlane::os {

Place place_of_device(const std::string& folder) {
  Place place;
  if (!(std::ifstream(folder + "/numa_node") >> place.numa_node)) place.numa_node = -1;
  std::error_code ignored;
  const std::string path = std::filesystem::canonical(folder, ignored);
  if (const std::size_t root = path.find("/pci"); root != std::string::npos)
    place.pci_path = path.substr(root + 1);
  return place;
}

Place place_of_pci_device(std::string_view bus_id) {
  return bus_id.empty() ? Place() : place_of_device(std::string("/sys/bus/pci/devices/").append(bus_id));
}

Place place_of_host_memory(std::uint64_t address) {
  int node = -1;
  return {::syscall(SYS_get_mempolicy, &node, nullptr, 0, address, MPOL_F_NODE | MPOL_F_ADDR) == 0 ? node
                                                                                                   : -1};
}

}  // namespace peerlane::os
