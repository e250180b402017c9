#pragma once

#include <functional>
#include <optional>
#include <string>

#include "bench/op.hpp"
#include "bench/side.hpp"

namespace peerlane::cli {

/// A copy of as many bytes as a workload, all in one piece, by the plainest means that the case allows.
struct Ceiling {
  std::string name;
  /// Returns when the copy is complete.
  std::function<void(Op)> copy;
};

struct CeilingCase {
  Lane lane = Lane::local;
  Place near;
  Place far;
  std::uint64_t nbytes = 0;
};

/// `context` is the near one, which sets the number of threads, and has made the transfer once. `rdma` has no
/// ceiling: bare verbs would measure our own tuning of them, and a port's rate is not a measurement.
std::optional<Ceiling> make_ceiling(const CeilingCase& measured, Context& context, Side& far);

}  // namespace peerlane::cli
