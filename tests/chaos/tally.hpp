#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

#include "chaos/settings.hpp"

namespace peerlane::test::chaos {

// clang-format off
enum class Operation {
  share, open, get, put, send, recv, notify, cancel, notice, signal, revoke, close_region, close_context, count
};
// clang-format on

/// The ways in which a call may end without breaking a promise.
enum class Outcome { succeeded, revoked, cancelled, peer_lost, closed, failed, count };

enum class Fault { kill, short_freeze, long_freeze, kill_frozen, reset_one, reset_all, outage, count };

/// The counts of a run. They are in memory that all its processes share, and so outlast a kill.
class Tally {
 public:
  void add(Operation operation, Outcome outcome = Outcome::succeeded);
  void add(Fault fault);
  /// A transfer that succeeded.
  void add(Lane lane, std::uint64_t bytes);
  void add_checked(std::uint64_t bytes) { checked_bytes_ += bytes; }

  /// Prints it at once, since this process may be killed next.
  void add_violation(std::string_view what);
  bool has_violations() const { return violations_ > 0; }

  /// The operations and lanes that have not succeeded yet, and the faults that have not struck.
  std::string lacking(const Settings& settings) const;
  /// Throws if failures without a named cause are more than the faults can explain.
  void check_failures() const;
  std::string report() const;

 private:
  using Count = std::atomic<std::uint64_t>;
  template <class Kind, class Value = Count>
  using ByKind = std::array<Value, static_cast<std::size_t>(Kind::count)>;
  static constexpr std::size_t lanes = static_cast<std::size_t>(Lane::tcp) + 1;

  ByKind<Operation, ByKind<Outcome>> outcomes_{};
  ByKind<Fault> faults_{};
  std::array<Count, lanes> transfers_{};
  std::array<Count, lanes> bytes_{};
  Count checked_bytes_ = 0;
  Count violations_ = 0;
};

}  // namespace peerlane::test::chaos
