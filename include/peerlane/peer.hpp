#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "peerlane/export.hpp"
#include "peerlane/view.hpp"

namespace peerlane {

namespace detail {
struct PeerHandle;
}

/// Another context, in any process. Handles of one context are equal; a restarted process is a new peer.
class PEERLANE_API Peer {
 public:
  /// Names the far context in logs, errors and `Stats`. It is no secret.
  const std::string& id() const;

  bool connected() const;

  /// Opens what the peer shares under `name`, blocking until it does. One of the two sides must have
  /// connected by the other's address.
  Opened open(std::string_view name, TimeLimit timeout = {}) const;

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
