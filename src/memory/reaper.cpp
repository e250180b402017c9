#include "memory/reaper.hpp"

#include <cstdlib>

#include "cuda/gpu.hpp"
#include "os/log.hpp"
#include "os/process.hpp"

namespace peerlane::memory {
namespace {

struct Reaper {
  os::ThreadPool prompt{"peerlane-free", 1};
  os::ThreadPool patient{"peerlane-free", 1};
  std::atomic<int> stream_waits = 0;
  std::atomic<bool> is_freeing = false;
  std::atomic<bool> is_exiting = false;

  // A thread in mid-call must not meet the driver shutting down.
  Reaper() {
    std::atexit([] {
      await_reaper();
      os::per_process<Reaper>().is_exiting = true;
    });
  }

  /// Either a new wait sees `is_freeing`, or this sees the wait.
  bool try_to_begin() {
    if (stream_waits > 0) return false;
    is_freeing = true;
    if (stream_waits > 0) is_freeing = false;
    return is_freeing;
  }

  void free_between_waits(int gpu, const os::Task& release) {
    const auto may_begin = [this] { return try_to_begin(); };
    if (!os::poll_until(os::Clock::now() + std::chrono::minutes(1), may_begin)) {
      os::log(LogLevel::warning,
              "some GPU or pinned memory cannot be given back, since for a minute there has always been a "
              "stream that waits for a transfer");
      os::poll_until(os::never, may_begin);
    }
    if (!is_exiting) cuda::release_on(gpu, release);
    is_freeing = false;
  }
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
    reaper().patient.submit([gpu, release] { reaper().free_between_waits(gpu, release); });
  } catch (const std::exception&) {
    cuda::release_on(gpu, release);  // No thread can be had.
  }
}

StreamWait::StreamWait(bool is_queued_already) {
  ++reaper().stream_waits;
  if (!is_queued_already && reaper().is_freeing)
    os::poll_until(os::never, [] { return !reaper().is_freeing; });
}

StreamWait::~StreamWait() { --reaper().stream_waits; }

bool StreamWait::any() { return reaper().stream_waits > 0; }

void await_reaper() {
  const os::Deadline deadline = os::Clock::now() + std::chrono::seconds(1);
  reaper().prompt.drain(deadline);
  if (!StreamWait::any()) reaper().patient.drain(deadline);
}

}  // namespace peerlane::memory
