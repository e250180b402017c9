#include "memory/reaper.hpp"

#include <cstdlib>

#include "cuda/gpu.hpp"
#include "os/process.hpp"

namespace peerlane::memory {
namespace {

struct Reaper {
  os::ThreadPool prompt{"peerlane-free", 1};
  os::ThreadPool patient{"peerlane-free", 1};
  std::atomic<int> stream_waits = 0;

  // A thread in mid-call must not meet the driver shutting down.
  Reaper() { std::atexit(await_reaper); }
};

Reaper& reaper() { return os::per_process<Reaper>(); }

}  // namespace

void reap(const os::Task& release) noexcept {
  try {
    reaper().prompt.submit(release);
  } catch (const std::exception&) {
    release();  // No thread can be had.
  }
}

void reap_between_waits(int gpu, const os::Task& release) noexcept {
  try {
    reaper().patient.submit([gpu, release] {
      os::poll_until(os::never, [] { return !StreamWait::any(); });
      cuda::release_on(gpu, release);
    });
  } catch (const std::exception&) {
    cuda::release_on(gpu, release);  // No thread can be had.
  }
}

StreamWait::StreamWait() { ++reaper().stream_waits; }

StreamWait::~StreamWait() { --reaper().stream_waits; }

bool StreamWait::any() { return reaper().stream_waits > 0; }

void await_reaper() {
  const os::Deadline deadline = os::Clock::now() + std::chrono::seconds(1);
  reaper().prompt.drain(deadline);
  if (!StreamWait::any()) reaper().patient.drain(deadline);
}

}  // namespace peerlane::memory
