#pragma once

// A GPU has few hardware queues, and a waiting stream blocks whatever shares its own. So streams can wait in
// a circle that nobody sees. The warden knows every stream that the process holds, and ends such waits.

#include <functional>
#include <list>

#include "os/failure.hpp"
#include "os/waiting.hpp"

namespace peerlane::streams {

struct Wait {
  int gpu = 0;
  /// Tells streams apart, and is never dereferenced.
  const void* stream = nullptr;
  os::Duration patience{};
  /// Whether the stream has got this far. It must be quick.
  std::function<bool()> is_reached;
  /// Must release the stream without calling the driver.
  std::function<void(const os::Failure&)> give_up;
};

/// Has the warden watch a wait, for as long as it lives.
class Watched {
 public:
  explicit Watched(Wait wait);
  Watched(const Watched&) = delete;
  Watched& operator=(const Watched&) = delete;
  ~Watched();

  /// Says that the wait ends only once `peer` receives.
  void note_send_to(const void* peer);
  /// Says that a receive from `peer` is queued on a stream. If a send to it waits there too, and the peer
  /// does likewise, neither will ever end.
  static void note_receive_from(const void* peer, const void* stream);

 private:
  struct Entry;
  class Warden;

  Warden& warden_;
  std::list<Entry>::iterator entry_;
};

}  // namespace peerlane::streams
