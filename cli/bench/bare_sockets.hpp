#pragma once

// The ceiling of the tcp lane: blocking sockets, a thread at each end of each, and one buffer cut in equal
// parts.

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "bench/op.hpp"
#include "bench/team.hpp"
#include "os/fd.hpp"
#include "peerlane/tensor.hpp"

namespace peerlane::cli {

struct SocketAddress {
  std::string host;
  std::string port;
};

struct SocketOffer {
  /// One for each socket.
  std::vector<SocketAddress> addresses;
  /// Tells the client's connections from a stranger's.
  std::uint64_t ticket = 0;
};

/// The far end. Its threads sleep until the client asks for a copy.
class SocketServer {
 public:
  /// Serves a socket for each entry of `interfaces`, on the address that this process's tcp lane is using
  /// there, so that both cross the same links.
  SocketServer(const std::vector<std::string>& interfaces, Tensor buffer);

  const SocketOffer& offer() const { return offer_; }

 private:
  void serve(const std::stop_token& stop, const os::Fd& listener) const;

  Tensor buffer_;
  /// By their hosts.
  std::map<std::string, os::Fd> listeners_;
  SocketOffer offer_;
  std::vector<std::jthread> threads_;
};

class SocketClient {
 public:
  /// Each socket leaves by its entry of `interfaces`, or as the kernel likes if that is empty.
  SocketClient(const SocketOffer& offer, const std::vector<std::string>& interfaces, Tensor buffer);

  /// Returns once the last byte has been received, whichever way it goes.
  void copy(Op op);

 private:
  Tensor buffer_;
  std::vector<os::Fd> sockets_;
  Team team_;
};

}  // namespace peerlane::cli
