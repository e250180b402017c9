#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "peerlane/export.hpp"
#include "peerlane/lane.hpp"
#include "peerlane/options.hpp"

namespace peerlane {

namespace detail {
struct Access;
class TransferHandle;
}  // namespace detail

/// A copy in flight. Copies of the handle name the same transfer. Dropped, it finishes, and logs a failure.
class PEERLANE_API Transfer {
 public:
  /// Blocks until every byte is at the destination. Throws the transfer's error, or `Timeout`, which
  /// leaves it running.
  void wait(TimeLimit timeout = {}) const;

  /// True once it has succeeded or failed, and so touches near memory no more.
  bool done() const noexcept;

  /// Null while it runs, and after success.
  std::exception_ptr error() const;

  /// Calls `then` once it is done: at once, or on a thread of the library, which it must not block.
  void on_done(std::function<void()> then) const;

  /// True if it went into a CUDA graph. It then stands for all the replays, and is done only once the graph
  /// is destroyed. Until then `error` gives the first failure so far, and `wait` throws that or
  /// `Unsupported`.
  bool captured() const;

  /// Stops it, blocks until it is done, and returns whether it ended as `Cancelled`. Throws `StillInUse`
  /// if it is not done in time.
  bool cancel(TimeLimit timeout = {}) const;

  /// Of a transfer that takes several paths, the one that carries the most bytes.
  Lane lane() const;
  Route route() const;
  /// Of a receive, the size of its message. That and the route of a message are final once it is done.
  std::uint64_t nbytes() const;
  /// How many of them have landed. It grows by chunks of some MiB, and in one step for what one kernel
  /// copies.
  std::uint64_t nbytes_done() const;

 private:
  friend detail::Access;
  explicit Transfer(std::shared_ptr<detail::TransferHandle> handle) : handle_(std::move(handle)) {}
  std::shared_ptr<detail::TransferHandle> handle_;
};

/// A `cudaEvent_t`, as recorded at the time of the call. It may be reused or destroyed afterwards.
struct CudaEvent {
  void* handle = nullptr;
};

/// What a transfer or a share waits for. An empty list means nothing. Where no list is given, it waits for
/// the work already queued on the current stream of each near GPU tensor, unless it has a stream of its own.
using After = std::vector<std::variant<Transfer, CudaEvent>>;

/// A `cudaStream_t`. Work that is given one starts after the stream's earlier work, and holds up its later
/// work, but not the host. The stream goes on whether that work succeeds or fails. If the stream is being
/// captured, the work joins the graph.
struct CudaStream {
  void* handle = nullptr;
  /// Whose default stream is meant, if `handle` is one. Unset: the near memory's one GPU, else the current.
  std::optional<int> gpu{};
};

/// When something that touches no memory happens. By default, at once.
struct Ordering {
  After after{};
  std::optional<CudaStream> stream{};
};

struct ShareOptions {
  bool writable = false;
  /// Lets peers that came by the context's address open it without the token.
  std::optional<std::string> name{};
  /// Revokes it after this long.
  std::optional<Seconds> ttl{};
  /// Peers' `open` waits for this.
  std::optional<After> after{};
};

}  // namespace peerlane
