#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "peerlane/context.hpp"

namespace peerlane::cli {

/// A context on "local" has nothing to advertise, whatever `PEERLANE_ADVERTISE` says.
Options listening_on(const std::string& listen);

/// Short messages between the two processes. Each is the notice of a one-byte put on a context kept for that,
/// which makes the channel authenticated, and quick to notice a death. It carries tokens, and so encrypts
/// wherever the other contexts do.
class Channel {
 public:
  explicit Channel(const std::string& listen);

  const std::string& address() const { return context_.address(); }
  void accept();
  void connect(std::string_view address);

  void send(std::string message);

  /// Sleeps until the next message. Throws `PeerLost`, or `Timeout`.
  std::string receive(TimeLimit timeout = {});

 private:
  Context context_;
  Region doorbell_;
  std::optional<View> far_doorbell_;
};

}  // namespace peerlane::cli
