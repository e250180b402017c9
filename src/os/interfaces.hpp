#pragma once

#include <string>
#include <vector>

namespace peerlane::os {

struct Interface {
  std::string name;
  std::string address;
};

/// The IPv4 addresses of the interfaces that are up, likeliest to reach other machines first.
std::vector<Interface> interfaces();

}  // namespace peerlane::os
