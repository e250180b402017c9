#include "api/core.hpp"

#include "memory/reaper.hpp"
#include "peerlane/error.hpp"

namespace peerlane::detail {

Core::Core(const Options& resolved) : options(resolved) {
  listener.start({std::bind_front(&shares::Shelf::check_live, &shelf),
                  std::bind_front(&peers::DataSockets::arrived, &sockets),
                  std::bind_front(&peers::StrandKeeper::arrived, &strands)});
}

void Core::check_not_inherited() const {
  if (is_inherited()) throw Error("this context belongs to the parent process; make a new one after a fork");
}

void Core::check_open() const {
  check_not_inherited();
  if (is_closed) throw Error("the context is closed, or its last reference was dropped");
}

os::Deadline Core::patient_deadline(TimeLimit timeout) const {
  return os::deadline_after(timeout.value_or(*options.peer_timeout));
}

void Core::close(os::Deadline deadline) {
  if (is_inherited()) return;
  const std::lock_guard lock(closing);
  // Channels get a moment to finish their kernels' requests and say goodbye, while they still can.
  channel_ends.close_all(std::min(deadline, os::Clock::now() + std::chrono::seconds(1)));
  is_closed = true;
  inbox.close();
  engine.shut();
  const auto break_off_signals = [&] {
    for (const auto& signal : signals.living()) signal->break_off(transfer::context_closed());
  };
  // Leases between machines end by message, so that must come before the goodbye. A stream that holds one may
  // be waiting for a signal.
  const auto leases_are_back = [&] {
    const bool returned_ours = opener.end_tenancies();
    return shelf.dismiss_lessees() && returned_ours;
  };
  if (!leases_are_back()) {
    break_off_signals();
    if (!os::poll_until(deadline, leases_are_back))
      throw StillInUse(
          "a copy between this machine and another is still running over NVLink, or a stream or graph holds "
          "one; repeat this call");
  }
  // The goodbye comes first, so that peers learn of the closing rather than of a revocation.
  roster.close();
  break_off_signals();
  shelf.close();
  if (!channel_ends.close_all(deadline))
    throw StillInUse("a kernel still holds a channel, or a copy of its is running; repeat this call");
  shelf.revoke_all(deadline);
  if (!engine.drain(deadline)) {
    throw StillInUse(
        "a transfer is still queued on the GPU, or a CUDA graph holds one; destroy any such graph, and "
        "repeat this call");
  }
  streams.retire();
  reactor.stop();
  listener.close();
  threads.retire();
  watcher.retire();
  memory::await_reaper();
}

}  // namespace peerlane::detail
