#pragma once

#include <cstdint>
#include <exception>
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
struct TransferHandle;
struct PlanHandle;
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

  /// Stops it, blocks until it is done, and returns whether it ended as `Cancelled`. Throws `StillInUse`
  /// if it is not done in time.
  bool cancel(TimeLimit timeout = {}) const;

  /// Of a transfer that takes several paths, the one that carries the most bytes.
  Lane lane() const;
  Route route() const;
  std::uint64_t nbytes() const;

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
/// the work already queued on the current stream of each near GPU tensor.
using After = std::vector<std::variant<Transfer, CudaEvent>>;

struct CopyOptions {
  /// Delivered to each far side as an event, at most once, after every byte has landed. At most 64 KiB.
  std::optional<std::string> notice{};
  std::optional<After> after{};
};

/// A copy that has been checked and prepared. It keeps its near memory alive.
class PEERLANE_API Plan {
 public:
  Plan(Plan&&) noexcept;
  Plan& operator=(Plan&&) noexcept;
  ~Plan();

  /// Like `Context::copy`. Throws `Revoked` if near memory was closed or replaced.
  Transfer start(const CopyOptions& options = {}) const;

  Lane lane() const;
  Route route() const;
  std::uint64_t nbytes() const;

 private:
  friend detail::Access;
  explicit Plan(std::unique_ptr<detail::PlanHandle> handle);
  std::unique_ptr<detail::PlanHandle> handle_;
};

}  // namespace peerlane
