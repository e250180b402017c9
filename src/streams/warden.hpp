#pragma once

// A GPU has few hardware queues, and a waiting stream blocks whatever shares its own. So streams can wait in
// a circle that nobody sees. The warden knows every stream that the process holds, and ends such waits.

#include <atomic>
#include <functional>
#include <list>
#include <memory>

#include "memory/reaper.hpp"
#include "os/failure.hpp"
#include "os/thread_pool.hpp"

namespace peerlane::streams {

struct Wait {
  int gpu = 0;
  /// Tells streams apart, and is never dereferenced.
  const void* stream = nullptr;
  os::Duration patience{};
  /// Whether the stream has got this far. It must be quick.
  std::function<bool()> is_reached;
  /// Must release the stream, and not block. It gives what is left to do, which may.
  std::function<os::Task(const os::Failure&)> give_up;
  /// As for a replay, of which the host hears afterwards.
  bool is_queued_already = false;
};

/// Has the warden watch a wait, for as long as it lives. The GPU's station must be there already.
class Watched {
 public:
  explicit Watched(Wait wait);
  Watched(const Watched&) = delete;
  Watched& operator=(const Watched&) = delete;
  ~Watched();

  /// From here on, ending the wait may need the driver. Each call is progress, and renews the patience.
  void note_under_way();

  /// Says that the wait ends only once the peer receives. If a receive from that peer is queued behind it,
  /// and the peer does likewise, neither ever will.
  void note_send(std::shared_ptr<const std::atomic<bool>> has_receive_behind);

 private:
  struct Entry;
  class Warden;

  memory::StreamWait holds_off_frees_;
  Warden& warden_;
  std::list<Entry>::iterator entry_;
};

}  // namespace peerlane::streams
