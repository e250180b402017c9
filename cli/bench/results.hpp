#pragma once

#include <string>

#include "bench/machine.hpp"
#include "bench/memory.hpp"
#include "bench/op.hpp"
#include "bench/rail_use.hpp"
#include "bench/samples.hpp"

namespace peerlane::cli {

/// The conditions of a run.
struct Testbed {
  enum class Arrangement { one_process, two_processes, joined };

  Arrangement arrangement = Arrangement::two_processes;
  Machine near_machine;
  Machine far_machine;
  Place near;
  Place far;
  bool busy_owner = false;
};

/// One workload in one direction. It exists only if the bytes were right.
struct CopyResult {
  Workload workload;
  Op op = Op::get;
  Route route;
  int threads = 0;
  /// Connecting, and opening the whole far pool.
  Seconds open{};
  Seconds cold{};
  Samples warm;
  /// Of the warm transfers.
  RailUse rail_use;
  std::string ceiling_name;
  Samples ceiling;

  double gigabytes_a_second(const Samples& samples) const {
    return static_cast<double>(workload.nbytes()) / samples.median().count() / 1e9;
  }
  bool has_ceiling() const { return !ceiling.times.empty(); }
  double share() const { return ceiling.median() / warm.median(); }
};

struct SetupResult {
  Workload workload;
  Route route;
  /// `open` of a new token, for memory that is mapped already.
  Samples open;
  /// `open` and the first transfer, from a new peer.
  Samples first_transfer;
};

}  // namespace peerlane::cli
