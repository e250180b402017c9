#pragma once

// The ceiling of the tcp lane: blocking sockets, a thread at each end of each, and one buffer cut in equal
// parts.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "bench/op.hpp"
#include "bench/team.hpp"
#include "os/fd.hpp"
#include "peerlane/tensor.hpp"

namespace peerlane::cli {

struct SocketOffer {
  std::string host;
  std::string port;
  /// Tells the client's connections from a stranger's.
  std::uint64_t ticket = 0;
};

/// The far end. Its threads sleep until the client asks for a copy.
class SocketServer {
 public:
  /// Listens on the address that this process's tcp lane is using, so that both cross the same link.
  SocketServer(int count, Tensor buffer);

  const SocketOffer& offer() const { return offer_; }

 private:
  void serve(const std::stop_token& stop, int count) const;

  Tensor buffer_;
  os::Fd listener_;
  SocketOffer offer_;
  std::vector<std::jthread> threads_;
};

class SocketClient {
 public:
  SocketClient(const SocketOffer& offer, int count, Tensor buffer);

  /// Returns once the last byte has been received, whichever way it goes.
  void copy(Op op);

 private:
  Tensor buffer_;
  std::vector<os::Fd> sockets_;
  Team team_;
};

}  // namespace peerlane::cli
