#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "peerlane/export.hpp"
#include "peerlane/options.hpp"
#include "peerlane/peer.hpp"
#include "peerlane/plan.hpp"
#include "peerlane/stats.hpp"
#include "peerlane/transfer.hpp"
#include "peerlane/view.hpp"

namespace peerlane {

namespace detail {
struct Core;
}

struct ConnectOptions {
  /// Narrows the context's lanes for this peer.
  std::optional<std::vector<Lane>> lanes{};
  TimeLimit timeout{};
};

/// Owns threads, connections and shares. Any thread may call it, and a process may have several.
/// Views, peers and transfers may outlive it; using them then throws `Error`.
class PEERLANE_API Context {
 public:
  /// Starts listening. Does not initialise CUDA.
  explicit Context(const Options& options = {});
  Context(Context&&) noexcept = default;
  Context& operator=(Context&& other) noexcept;
  /// Closes. Memory that a peer may still touch is leaked, with a warning, rather than freed.
  ~Context();

  /// Cancels transfers, revokes every share and drops the peers. Throws `StillInUse` if a peer may still
  /// touch shared memory after `timeout` (default: `peer_timeout`); it can then be repeated.
  void close(TimeLimit timeout = {});

  /// The options in force, with every field set.
  const Options& options() const;

  /// A secret that lets its holder connect, and open shares by name.
  const std::string& address() const;

  /// Blocks until connected. Repeating it gives the same connection.
  Peer connect(std::string_view address, const ConnectOptions& options = {});

  /// The next peer that connected by `address`. Blocks, or throws `Timeout`.
  Peer accept(TimeLimit timeout = {});

  /// Blocks until there is an event, or returns nothing after `timeout`.
  std::optional<Event> next_event(TimeLimit timeout = {});

  /// A descriptor that is readable while an event waits. Do not read or close it. `close` closes it, and
  /// leaves any duplicate readable.
  int fileno() const;

  Stats stats() const;

  /// Copies nothing, and holds the tensor's `owner`. Registrations may overlap.
  Region register_memory(const Tensor& tensor);
  /// Tensors of one shape, dtype and device, along a new leading axis.
  Region register_memory(std::span<const Tensor> tensors);
  /// `size` bytes of host or GPU memory, as `uint8`. The caller keeps them alive until `Region::close`.
  Region register_memory(void* data, std::size_t size);

  /// Zeroed memory that peers on this machine can map, which is the fastest to share.
  Region allocate(const Shape& shape, DType dtype, Device device = Device::cpu());

  /// A new counter, at zero.
  Signal signal();

  /// Opens a token, connecting if need be. Blocks until the share has taken effect.
  Opened open(std::string_view token, TimeLimit timeout = {});

  /// Ends a share, given its token or name. Once this returns, no peer touches the memory through it.
  /// Returns false if there was nothing left to end. Throws `StillInUse` after `timeout` (default:
  /// `peer_timeout`); the memory then stays alive, and the call can be repeated.
  bool revoke(std::string_view token_or_name, TimeLimit timeout = {});

  /// Starts a get, a put or a local copy, by which side is far, and does not wait for it. Shapes and dtypes
  /// must be equal. Bad arguments throw here, and so does a put to a read-only share; a revoked share or a
  /// lost peer fails the transfer.
  Transfer copy(const View& dst, const View& src, const CopyOptions& options = {});
  /// Pairs the views up, as one transfer.
  Transfer copy(std::span<const View> dst, std::span<const View> src, const CopyOptions& options = {});
  /// Matches the views by name, as one transfer. Tied destinations are written once, from the last name.
  Transfer copy(const Bundle& dst, const Bundle& src, const CopyOptions& options = {});

  /// The same copies, checked and prepared once, to be started many times.
  Plan plan(const View& dst, const View& src);
  Plan plan(std::span<const View> dst, std::span<const View> src);
  Plan plan(const Bundle& dst, const Bundle& src);

 private:
  const std::shared_ptr<detail::Core>& core(bool even_if_closed = false) const;

  std::shared_ptr<detail::Core> core_;
};

/// Copies between two tensors of this process, after the work queued on their current streams.
/// Blocks, needs no context and opens no socket.
PEERLANE_API void copy(const Tensor& dst, const Tensor& src);

/// Has the calls that block with no time limit (`copy` above, `View::read`, and reading an index list) run
/// `check` ten times a second, on the caller's thread. If it throws, they stop their work and let that
/// through.
PEERLANE_API void set_interrupt_check(void (*check)());

/// The library's version, such as "0.1.0".
PEERLANE_API std::string_view version();

}  // namespace peerlane
