#pragma once

// Whatever touches a driver happens in other processes, so that the doctor outlives what hangs or crashes.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "bench/memory.hpp"
#include "doctor/checks.hpp"
#include "peerlane/peer_access.hpp"

namespace peerlane::cli {

struct Survey {
  /// As `Topology::to_json` gives it.
  std::string topology;
  std::vector<UsableGpu> gpus;
  std::string why_no_gpu;
};

/// A get and then a put of random bytes, each checked by the side that receives it.
struct CopyTrial {
  Place near;
  Place far;
  /// Unset: the library chooses.
  std::optional<Lane> lane{};
  bool one_process = false;
};

struct CopyRoutes {
  Route get;
  Route put;
};

/// Each call throws `Timeout` if it takes too long, and otherwise `Error` with what went wrong.
class Worker {
 public:
  explicit Worker(Seconds patience);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  Survey survey();
  CopyRoutes copy(const CopyTrial& trial);
  PeerTrial try_peer_access(int gpu, int peer);

 private:
  struct Processes;

  template <class Result, class Argument>
  Result call(const char* method, const Argument& argument);
  /// After a failure, which may have left their GPUs in any state. The next call starts new ones.
  void abandon_processes();

  Seconds patience_;
  std::unique_ptr<Processes> processes_;
};

/// Answers the calls of a `Worker`, on standard input and output.
void serve_as_worker();

}  // namespace peerlane::cli
