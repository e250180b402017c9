#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "bench/measure.hpp"
#include "units.hpp"

namespace peerlane::cli {

/// What the command line asks for.
struct BenchSettings {
  std::vector<std::string> workloads{"kv-8b", "kv-70b-tp8", "kv-reshard"};
  std::vector<std::uint64_t> sizes{gib};
  std::vector<Op> ops{Op::get};
  std::optional<Device> device;
  std::optional<Device> far_device;
  std::optional<Memory> memory;
  std::optional<std::uint64_t> max_memory;
  Method method;
  std::optional<std::string> connect;
  bool local = false;
  bool busy_owner = false;
  bool json = false;
  bool quiet = false;
};

/// Finds or starts the far side, measures, and reports.
void run_bench(const BenchSettings& settings);

}  // namespace peerlane::cli
