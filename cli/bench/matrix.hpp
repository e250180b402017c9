#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace peerlane::cli {

struct MatrixSettings {
  /// Of each copy whose bandwidth is measured.
  std::optional<std::uint64_t> nbytes{};
  std::optional<int> repeat{};
  /// Where to write the topology, with the measurements.
  std::optional<std::string> save{};
  bool json = false;
  bool quiet = false;
};

/// Measures and reports the bandwidth and latency from each GPU of this process to each.
void run_matrix(const MatrixSettings& settings);

}  // namespace peerlane::cli
