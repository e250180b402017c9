#pragma once

// Tests on a simulated machine of their own choice. The driver settles on one when it starts, so each such
// test runs in a new process.

#include <functional>
#include <map>
#include <string>

namespace peerlane::test {

/// Environment variables, such as PEERLANE_SIM_MACHINE and CUDA_VISIBLE_DEVICES.
using Settings = std::map<std::string, std::string>;

struct Machines {
  Settings both{};
  Settings near{};
  /// For the process that `Place::other_process` then gives.
  Settings far{};
  /// Neither process finds the other's Unix socket, as on two machines.
  bool are_apart = false;
};

/// Two machines of one NVLink domain.
Machines nvlink_domain();

/// Runs `body` as the near process, in which CUDA has started but has no context. It must be all that the
/// test does. Skips the test unless the driver is the simulated one.
void run_on(const Machines& machines, const std::function<void()>& body);

}  // namespace peerlane::test
