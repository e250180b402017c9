#pragma once

// What the public handles hold, and the one door between them and the parts.

#include "api/core.hpp"
#include "peerlane/context.hpp"

namespace peerlane::detail {

using SharedCore = std::shared_ptr<Core>;

struct ViewHandle {
  SharedCore core;
  shares::View view;
};

struct PeerHandle {
  SharedCore core;
  peers::SharedPeer peer;
};

struct TransferHandle {
  TransferHandle(SharedCore context, transfer::SharedStatus started,
                 std::shared_ptr<messaging::Receiver> of_receive = nullptr)
      : core(std::move(context)), status(std::move(started)), receiver(std::move(of_receive)) {}
  TransferHandle(TransferHandle&&) = default;
  TransferHandle& operator=(TransferHandle&&) = delete;
  /// A dropped receive still finishes.
  ~TransferHandle() { attend(); }

  /// Must precede any look at the status, other than waiting for it.
  void attend() const {
    if (receiver && !status->is_settled() && !core->is_inherited()) receiver->attend();
  }

  SharedCore core;
  transfer::SharedStatus status;
  std::shared_ptr<messaging::Receiver> receiver;
};

/// One of the two is set.
struct SignalHandle {
  SharedCore core;
  std::shared_ptr<sync::Signal> near{};
  std::shared_ptr<const shares::FarShare> far{};
};

struct PlanHandle {
  SharedCore core;
  transfer::Prepared prepared;
};

struct Access {
  /// Throws `std::invalid_argument` for a handle that has been moved from.
  template <class Public>
  static const auto& of(const Public& object) {
    if (!object.handle_) throw std::invalid_argument("this object has been moved from");
    return *object.handle_;
  }

  /// The view inside, without a copy.
  static std::shared_ptr<const shares::View> share(const View& view) {
    return {view.handle_, &of(view).view};
  }

  template <class Public, class Handle>
  static Public make(Handle handle) {
    return Public(std::make_shared<Handle>(std::move(handle)));
  }

  static Plan make_plan(PlanHandle handle) { return Plan(std::make_unique<PlanHandle>(std::move(handle))); }
};

Transfer start(const SharedCore& core, const transfer::Prepared& prepared, const CopyOptions& options);
Transfer copy(const SharedCore& core, std::span<const transfer::Pair> pairs, const CopyOptions& options);

/// What a transfer does last in order to raise a signal.
std::function<void(transfer::Status&)> posting(const Signal& signal, std::uint64_t count);
Signal make_signal(const SharedCore& core);

Opened open(const SharedCore& core, std::string_view token, os::Deadline deadline);
std::string share(const SharedCore& core, shares::Listing listing, const ShareOptions& options);

/// These take the negative tags too, which are the library's own.
Transfer send(const Peer& peer, const Tensor& message, const MessageOptions& options);
Transfer recv(const Peer& peer, const Tensor& buffer, const MessageOptions& options);

}  // namespace peerlane::detail
