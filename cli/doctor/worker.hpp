#pragma once

// Whatever touches a driver happens in other processes, so that the doctor outlives what hangs or crashes.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/memory.hpp"
#include "bench/rail_use.hpp"
#include "doctor/checks.hpp"
#include "peerlane/peer_access.hpp"
#include "units.hpp"

namespace peerlane::cli {

struct Survey {
  /// As `Topology::to_json` gives it.
  std::string topology;
  std::vector<UsableGpu> gpus;
  std::string why_no_gpu;
  Network network;
};

struct FarSurvey {
  /// A GPU, if it can use one.
  Device device = Device::cpu();
  Network network;
};

/// A get and then a put of random bytes, each checked by the side that receives it.
struct CopyTrial {
  Place near;
  Place far;
  /// Unset: the library chooses.
  std::optional<Lane> lane{};
  bool one_process = false;
  std::optional<bool> encrypt{};
  std::uint64_t nbytes = 2 * mib;
};

struct CopyRoutes {
  Route get;
  Route put;
  RailTallies rails;
};

/// Each call throws `Timeout` if it takes too long, and otherwise `Error` with what went wrong.
class Worker {
 public:
  /// The far side is the listener at `far_address`, or else a process of its own.
  explicit Worker(Seconds patience, std::optional<std::string> far_address = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  Survey survey();
  FarSurvey survey_far_side();
  CopyRoutes copy(const CopyTrial& trial);
  PeerTrial try_peer_access(int gpu, int peer);
  /// What keeps the NIC from the GPU's memory. Empty if nothing does.
  std::string try_gpudirect(int gpu, const std::string& port);

  /// A listener serves one process, and so ends when that is given up.
  bool has_lost_far_side() const { return far_address_ && has_abandoned_; }

 private:
  struct Processes;

  template <class Result, class Argument>
  Result call(const char* method, const Argument& argument);
  void start_processes();
  /// After a failure, which may have left their GPUs in any state. The next call starts new ones.
  void abandon_processes();

  Seconds patience_;
  std::optional<std::string> far_address_;
  bool has_abandoned_ = false;
  std::unique_ptr<Processes> processes_;
};

/// Answers the calls of a `Worker`, on standard input and output.
void serve_as_worker();

}  // namespace peerlane::cli
