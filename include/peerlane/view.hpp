#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "peerlane/export.hpp"
#include "peerlane/options.hpp"
#include "peerlane/signal.hpp"
#include "peerlane/tensor.hpp"
#include "peerlane/transfer.hpp"

namespace peerlane {

class Peer;

namespace detail {
struct ViewHandle;
}

/// A selection of near or far memory. Immutable and cheap to copy; a near view keeps its memory alive.
/// Only `read` touches the data or blocks. Negative axes count from the end.
class PEERLANE_API View {
 public:
  const Shape& shape() const;
  DType dtype() const;
  Device device() const;
  std::uint64_t nbytes() const;
  bool writable() const;
  /// The owner of a far view; nothing for a near one.
  std::optional<Peer> peer() const;

  /// `view[start:stop:step]` on one axis, with Python's rules for negative and oversized bounds.
  View slice(int axis, std::int64_t start, std::int64_t stop, std::int64_t step = 1) const;

  /// `view[index]` on one axis, which it removes. A negative index counts from the end.
  View select(int axis, std::int64_t index) const;

  /// `view[indices]` on one axis, which stays in place. Negative entries are refused: -1 is engines' padding.
  View take(int axis, std::span<const std::int64_t> indices) const;
  View take(int axis, std::initializer_list<std::int64_t> indices) const {
    return take(axis, std::span(indices.begin(), indices.size()));
  }

  /// The same, by a near view of one axis of `int32` or `int64`. One in host memory is read now. One on a GPU
  /// is read each time a copy runs; an entry out of range is then skipped, and fails the transfer. Where no
  /// one kernel makes the whole copy, and in `share`, `send` and `recv`, the call waits to read it instead.
  View take(int axis, const View& indices) const;
  View take(int axis, const Tensor& indices) const;

  View permute(const std::vector<int>& axes) const;

  /// Splits and joins axes, indexed ones too, in row-major order. One extent may be -1.
  View reshape(const Shape& shape) const;

  /// The same bytes as another type. If the sizes differ, the last axis scales.
  View view(DType dtype) const;

  /// Byte ranges of a contiguous view, laid end to end as one axis of `uint8`.
  View pieces(std::span<const std::int64_t> offsets, std::span<const std::int64_t> lengths) const;

  /// Copies the elements, in row-major order, into `nbytes()` of host memory. Blocks.
  void read(std::span<std::byte> into) const;

  /// A token that opens just this near view, until `Context::revoke`, the ttl or `Region::close`.
  /// It is a secret, and keeps the memory alive.
  std::string share(const ShareOptions& options = {}) const;

 protected:
  explicit View(std::shared_ptr<const detail::ViewHandle> handle) : handle_(std::move(handle)) {}

 private:
  friend detail::Access;
  std::shared_ptr<const detail::ViewHandle> handle_;
};

/// The whole of some registered or allocated memory. It lives until it is closed, or until no view, share,
/// plan or transfer is left that uses it.
class PEERLANE_API Region : public View {
 public:
  /// Where the memory is. The result's `owner` keeps it alive, even past `close`. Throws
  /// `std::invalid_argument` for a list of tensors, which has no one address.
  Tensor tensor() const;

  /// Revokes every share of it, waits for transfers that use it, and lets the memory go. Throws
  /// `StillInUse` if that takes longer than `timeout` (default: the context's `peer_timeout`).
  void close(TimeLimit timeout = {}) const;

 private:
  friend detail::Access;
  using View::View;
};

/// Named views that are shared with one token and copied as one transfer.
class PEERLANE_API Bundle {
 public:
  using Entry = std::pair<std::string, View>;

  /// Keeps the order. Throws `std::invalid_argument` for a repeated name.
  explicit Bundle(std::vector<Entry> entries);

  /// Throws `std::out_of_range` for an unknown name.
  const View& operator[](std::string_view name) const;
  bool contains(std::string_view name) const;
  std::span<const Entry> entries() const;
  std::uint64_t nbytes() const;

  /// Like `View::share`. The views must be near, and of one context.
  std::string share(const ShareOptions& options = {}) const;

 private:
  struct Contents;
  std::shared_ptr<const Contents> contents_;
};

/// What a token or a name opened. Assign it to a `View`, a `Bundle` or a `Signal`; the wrong one throws
/// `std::invalid_argument`.
class PEERLANE_API Opened {
 public:
  explicit Opened(std::variant<View, Bundle, Signal> value) : value_(std::move(value)) {}

  bool is_bundle() const { return std::holds_alternative<Bundle>(value_); }
  bool is_signal() const { return std::holds_alternative<Signal>(value_); }
  operator View() const;    // NOLINT(google-explicit-constructor)
  operator Bundle() const;  // NOLINT(google-explicit-constructor)
  operator Signal() const;  // NOLINT(google-explicit-constructor)

 private:
  std::variant<View, Bundle, Signal> value_;
};

}  // namespace peerlane
