#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "peerlane/export.hpp"
#include "peerlane/signal_handle.hpp"
#include "peerlane/transfer.hpp"

namespace peerlane {

class Peer;

namespace detail {
struct SignalHandle;
}

/// A counter that starts at zero and only grows. Its owner, and peers that open its token, raise it; only its
/// owner reads it and waits for it. Copies of the handle name the same counter.
///
/// A wait for more than it has reached fails with `PeerLost` once a peer that opened it has died, or all of
/// those have closed, until another opens it.
class PEERLANE_API Signal {
 public:
  /// The owner of a far signal; nothing for a near one.
  std::optional<Peer> peer() const;

  /// Raises it by `count`. For a far signal, the transfer is done once that is on its way.
  Transfer post(std::uint64_t count = 1, const Ordering& ordering = {}) const;

  // The rest throw `std::invalid_argument` for a far signal.

  std::uint64_t value() const;

  /// Blocks until it has reached `value`, or throws `Timeout`.
  void wait(std::uint64_t value, TimeLimit timeout = {}) const;

  /// A transfer that is done once it has reached `value`, and holds the stream until then.
  Transfer when(std::uint64_t value, std::optional<CudaStream> stream = {}) const;

  /// Like `when`, for 1 the first time, then for 2, and so on. Each replay of a graph counts as a time.
  Transfer next(std::optional<CudaStream> stream = {}) const;

  /// For a kernel to wait on, with `peerlane/device.cuh`. It is valid for as long as the signal lives.
  DeviceSignal device_handle() const;

  /// A token that lets peers raise it, until `Context::revoke` or the ttl. `writable` is implied.
  std::string share(const ShareOptions& options = {}) const;

 private:
  friend detail::Access;
  explicit Signal(std::shared_ptr<const detail::SignalHandle> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<const detail::SignalHandle> handle_;
};

}  // namespace peerlane
