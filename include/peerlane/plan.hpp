#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "peerlane/export.hpp"
#include "peerlane/signal.hpp"
#include "peerlane/transfer.hpp"

namespace peerlane {

namespace detail {
struct PlanHandle;
}

struct CopyOptions {
  /// Delivered to each far side as an event, at most once, after every byte has landed. At most 64 KiB.
  std::optional<std::string> notice{};
  std::optional<After> after{};
  std::optional<CudaStream> stream{};
  /// Raised by one after every byte has landed. It may be near or far.
  std::optional<Signal> signal{};
  /// The most SMs that one of its kernels takes, on either side. With 0 there is no kernel: the copy engine
  /// takes each run, at microseconds a run.
  std::optional<int> max_sms{};
};

/// A copy that has been checked and prepared. It keeps its near memory alive. Copies of the handle name the
/// same plan.
class PEERLANE_API Plan {
 public:
  /// Like `Context::copy`. Throws `Revoked` if near memory was closed or replaced.
  Transfer start(const CopyOptions& options = {}) const;

  Lane lane() const;
  Route route() const;
  std::uint64_t nbytes() const;

 private:
  friend detail::Access;
  explicit Plan(std::shared_ptr<const detail::PlanHandle> handle) : handle_(std::move(handle)) {}
  std::shared_ptr<const detail::PlanHandle> handle_;
};

}  // namespace peerlane
