#pragma once

#include <functional>
#include <optional>
#include <random>
#include <span>

#include "bench/ceiling.hpp"
#include "bench/local_side.hpp"
#include "bench/results.hpp"
#include "progress.hpp"

namespace peerlane::cli {

struct Method {
  std::optional<Lane> lane;
  std::optional<int> threads;
  /// Unset: as many as fit in about half a second.
  std::optional<int> repeat;
};

/// Runs workloads between two sides. Each gets new contexts and new memory, so none warms the next.
class Bench {
 public:
  Bench(Side& far, Testbed testbed, Method method, const Progress& progress);

  void measure_copies(const Workload& workload, std::span<const Op> ops,
                      const std::function<void(const CopyResult&)>& report);
  SetupResult measure_setup(const Workload& workload);

 private:
  struct Timed {
    Seconds time;
    Route route;
  };

  void prepare(const Workload& workload, Op op);
  void release();
  void refill(Side& side);
  void verify(Op op, const Expected& expected);
  Expected nothing_copied(Op op) const;

  BlockIds draw_blocks(const Paging& paging);
  Timed copy(const Workload& workload, Op op, const Opened& far, Expected& expected);
  void repeat_copies(const Opened& far, const std::optional<Ceiling>& ceiling, CopyResult& result);
  RailUse rail_use();
  bool enough(const Samples& samples, Seconds spent) const;

  LocalSide near_;
  Side& far_;
  Testbed testbed_;
  Method method_;
  const Progress& progress_;
  std::mt19937_64 random_{std::random_device{}()};
  std::uint64_t near_seed_ = 0;
  std::uint64_t far_seed_ = 0;
};

}  // namespace peerlane::cli
