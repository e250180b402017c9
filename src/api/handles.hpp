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
  SharedCore core;
  std::shared_ptr<transfer::Status> status;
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

  template <class Public, class Handle>
  static Public make(Handle handle) {
    return Public(std::make_shared<Handle>(std::move(handle)));
  }

  static Plan make_plan(PlanHandle handle) { return Plan(std::make_unique<PlanHandle>(std::move(handle))); }
};

/// Nothing stands for the default ordering.
std::optional<sync::Prerequisites> to_prerequisites(const std::optional<After>& after);

Transfer start(const SharedCore& core, const transfer::Prepared& prepared, const CopyOptions& options);

}  // namespace peerlane::detail
