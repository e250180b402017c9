#pragma once

// Freeing or unmapping GPU memory can wait for the whole GPU, and unmapping gigabytes takes a while. So a
// thread of its own does it, and dropping such memory never blocks.

#include <memory>
#include <stdexcept>
#include <utility>

#include "os/thread_pool.hpp"

namespace peerlane::memory {

void reap(const os::Task& release) noexcept;

/// For cuMemFree, cuIpcCloseMemHandle and cuMemHostUnregister. They wait for every stream, and meanwhile
/// block all launches, which a waiting stream may need. So they are put off until no `StreamWait` is left.
void reap_between_waits(int gpu, const os::Task& release) noexcept;

/// Lives for as long as the library makes some stream wait.
class StreamWait {
 public:
  /// A wait that is yet to be queued first lets a free that has begun end, since that would wait for it.
  explicit StreamWait(bool is_queued_already);
  StreamWait(const StreamWait&) = delete;
  StreamWait& operator=(const StreamWait&) = delete;
  ~StreamWait();

  static bool any();
};

/// Waits briefly for what has been dropped so far to be gone.
void await_reaper();

template <class T, class... Args>
std::shared_ptr<T> make_reaped(Args&&... args) {
  return {new T(std::forward<Args>(args)...), [](T* dropped) { reap([dropped] { delete dropped; }); }};
}

/// Runs `attempt`, and once more if it fails, in case memory that waits for the reaper was in its way.
template <class Attempt>
auto retry_after_reaping(Attempt&& attempt) {
  try {
    return attempt();
  } catch (const std::runtime_error&) {
    await_reaper();
    return attempt();
  }
}

}  // namespace peerlane::memory
