#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>

#include "os/fd.hpp"

namespace peerlane::os {

/// Another process of this machine.
class Process {
 public:
  Process() = default;
  /// `pid` is 0 for one in a PID namespace that we cannot see. `pidfd` is null on kernels without them.
  Process(pid_t pid, SharedFd pidfd) : pid_(pid), pidfd_(std::move(pidfd)) {}

  /// A descriptor that lets a peer see this process exit; null where the kernel has none.
  static SharedFd own_pidfd();

  pid_t pid() const { return pid_; }

  /// True only once its threads and its GPU work are certainly gone, which is later than its sockets.
  bool has_exited() const;

 private:
  pid_t pid_ = 0;
  SharedFd pidfd_;
};

/// A random number that names this address space. Peers read it from here to try `process_vm_readv`.
const std::uint64_t& address_space();

/// The cores that this process may use.
int usable_cores();

/// The process's one `T`. It is never destroyed, so threads may use it during exit, and a forked child,
/// which inherits locks but no threads, gets a new one.
template <class T>
T& per_process() {
  struct Instance {
    Instance* inherited;
    unsigned depth = fork_depth();
    T value{};
  };
  static std::atomic<Instance*> current;
  Instance* seen = current.load(std::memory_order_acquire);
  if (seen != nullptr && seen->depth == fork_depth()) return seen->value;
  auto fresh = std::unique_ptr<Instance>(new Instance{seen});
  return current.compare_exchange_strong(seen, fresh.get()) ? fresh.release()->value : seen->value;
}

}  // namespace peerlane::os
