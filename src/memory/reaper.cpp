#include "memory/reaper.hpp"

#include <cstdlib>

#include "os/process.hpp"

namespace peerlane::memory {
namespace {

struct Reaper {
  os::ThreadPool thread{"peerlane-free", 1};

  // A thread in mid-call must not meet the driver shutting down.
  Reaper() { std::atexit(await_reaper); }
};

}  // namespace

void reap(const os::Task& release) noexcept {
  try {
    os::per_process<Reaper>().thread.submit(release);
  } catch (const std::exception&) {
    release();  // No thread can be had.
  }
}

void await_reaper() { os::per_process<Reaper>().thread.drain(os::Clock::now() + std::chrono::seconds(1)); }

}  // namespace peerlane::memory
