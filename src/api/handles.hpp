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
  std::unique_ptr<messaging::PostOffice::Shortcut> shortcut =
      std::make_unique<messaging::PostOffice::Shortcut>();
};

class TransferHandle {
 public:
  /// The core may be null if the status is settled.
  TransferHandle(SharedCore core, transfer::SharedStatus status,
                 std::shared_ptr<messaging::Receiver> of_receive = nullptr)
      : core_(std::move(core)), status_(std::move(status)), receiver_(std::move(of_receive)) {}
  TransferHandle(const TransferHandle&) = delete;
  TransferHandle& operator=(const TransferHandle&) = delete;
  /// A dropped receive still finishes.
  ~TransferHandle() { attend(); }

  /// Stands in for the status, where there is none.
  messaging::Slip& slip() { return slip_; }
  /// Throws in a forked child.
  const transfer::SharedStatus& status() const {
    if (core_) core_->check_not_inherited();
    return status_ ? status_ : receiver_->status_of(slip_);
  }

  /// Must precede any look at the status, other than waiting for it.
  void attend() const {
    const bool is_receive = receiver_ && (status_ || slip_.state != messaging::Slip::State::blank);
    if (is_receive && !is_delivered() && !status()->is_settled()) receiver_->attend();
  }

  bool is_done() const;
  /// True if it was a slip, whose letter has come within a moment.
  bool collects() const;
  /// False if it is still running at the deadline.
  bool wait(os::Deadline deadline) const;

 private:
  bool is_delivered() const { return slip_.state == messaging::Slip::State::delivered; }
  bool look_for_letter(int looks) const;

  SharedCore core_;
  transfer::SharedStatus status_;
  std::shared_ptr<messaging::Receiver> receiver_;
  mutable messaging::Slip slip_;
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
    return Public(os::make_inert_after_fork<Handle>(std::move(handle)));
  }

  static Transfer make_transfer(std::shared_ptr<TransferHandle> handle) {
    return Transfer(std::move(handle));
  }
  static Transfer make_transfer(SharedCore core, transfer::SharedStatus status) {
    return make_transfer(os::make_inert_after_fork<TransferHandle>(std::move(core), std::move(status)));
  }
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
