#pragma once

// What is wrong with the simulated hardware. `set_faults` in hooks.hpp has the syntax.

#include <set>
#include <string_view>
#include <tuple>

namespace peerlane::sim {

class Faults {
 public:
  enum class Kind { corrupt_reads, corrupt_writes, stall, dead_link, link_errors, narrow };

  Faults() = default;
  explicit Faults(std::string_view list);
  static Faults from_environment();

  /// `other` is the GPU whose memory is accessed, or the number of the link.
  [[nodiscard]] bool has(Kind kind, int gpu, int other = 0) const {
    return faults_.contains({kind, gpu, other});
  }

 private:
  /// False if that is no fault.
  bool add(std::string_view name, std::string_view where);

  std::set<std::tuple<Kind, int, int>> faults_;
};

}  // namespace peerlane::sim
