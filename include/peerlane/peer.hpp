#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "peerlane/channel.hpp"
#include "peerlane/export.hpp"
#include "peerlane/view.hpp"

namespace peerlane {

namespace detail {
struct PeerHandle;
}

struct MessageOptions {
  /// Messages of one tag match first in, first out. It must not be negative.
  std::int64_t tag = 0;
  std::optional<After> after{};
  std::optional<CudaStream> stream{};
  /// As in `CopyOptions`. That of a send holds for its receive too.
  std::optional<int> max_sms{};
};

/// Another context, in any process. Handles of one context are equal; a restarted process is a new peer.
class PEERLANE_API Peer {
 public:
  /// Names the far context in logs, errors and `Stats`. It is no secret.
  const std::string& id() const;

  bool connected() const;

  /// Opens what the peer shares under `name`, blocking until it does. One of the two sides must have
  /// connected by the other's address.
  Opened open(std::string_view name, TimeLimit timeout = {}) const;

  /// Sends the bytes of near memory, in row-major order, and does not wait. Up to 64 KiB go at once while the
  /// peer has room. A larger message, or one that is sent from a GPU on a stream, is done once it is
  /// received.
  Transfer send(const View& message, const MessageOptions& options = {}) const;
  Transfer send(const Tensor& message, const MessageOptions& options = {}) const;

  /// Receives the tag's next message into the first bytes of `buffer`, and does not wait. A message that is
  /// too large is dropped; that fails this transfer, and the send too unless it was done already.
  Transfer recv(const View& buffer, const MessageOptions& options = {}) const;
  Transfer recv(const Tensor& buffer, const MessageOptions& options = {}) const;

  /// Gives the peer a notice, of at most 64 KiB.
  Transfer notify(std::string data, const Ordering& ordering = {}) const;

  /// Blocks until the copies, sends, notices and posts that have been started towards the peer are done and
  /// have arrived. Throws `Timeout`, `PeerLost`, or the first failure among those since the last call, other
  /// than a cancellation.
  void flush(TimeLimit timeout = {}) const;

  /// One end of a channel between kernels, on a contiguous, writable view of near GPU memory. The peer makes
  /// the other end with the same tag. Does not wait for it.
  Channel channel(const View& memory, const ChannelOptions& options = {}) const;

  friend bool operator==(const Peer& a, const Peer& b) { return a.id() == b.id(); }

 private:
  friend detail::Access;
  explicit Peer(std::shared_ptr<const detail::PeerHandle> handle) : handle_(std::move(handle)) {}
  std::shared_ptr<const detail::PeerHandle> handle_;
};

struct Event {
  enum class Kind { notice, lost };

  Kind kind;
  Peer peer;
  /// The notice, or why the peer was lost.
  std::string data;
};

}  // namespace peerlane

template <>
struct std::hash<peerlane::Peer> {
  std::size_t operator()(const peerlane::Peer& peer) const { return std::hash<std::string>{}(peer.id()); }
};
