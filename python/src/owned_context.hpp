#pragma once

#include <memory>

#include "interpreter.hpp"
#include "peerlane/context.hpp"
#include "waiting.hpp"

namespace peerlane::python {

/// A context as Python holds it. It is closed without the GIL, at the latest when the interpreter exits.
class OwnedContext {
 public:
  explicit OwnedContext(const Options& options);
  OwnedContext(const OwnedContext&) = delete;
  OwnedContext& operator=(const OwnedContext&) = delete;
  ~OwnedContext();

  Context& operator*() const { return *context_; }
  Context* operator->() const { return context_.get(); }

  Seconds peer_timeout() const { return context_->options().peer_timeout.value(); }
  bool closed() const { return closed_; }

  void close(TimeoutArgument timeout);

  /// For what cannot tell which context it belongs to.
  static Seconds longest_peer_timeout();

  /// For interpreter exit: closes every context that is left, within a bound for them all.
  static void close_all();

 private:
  std::unique_ptr<Context> context_;
  bool closed_ = false;
};

}  // namespace peerlane::python
