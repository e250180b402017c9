#include "owned_context.hpp"

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "peerlane/error.hpp"

namespace peerlane::python {
namespace {

/// Short, since a live CUDA graph uses all of it. A context that is not closed by then keeps its memory.
constexpr Seconds patience_at_exit{0.5};

/// Guarded by the GIL.
std::unordered_set<OwnedContext*>& live_contexts() {
  static auto* const contexts = new std::unordered_set<OwnedContext*>;
  return *contexts;
}

}  // namespace

OwnedContext::OwnedContext(const Options& options)
    : context_(without_gil([&] { return std::make_unique<Context>(options); })) {
  live_contexts().insert(this);
}

OwnedContext::~OwnedContext() {
  live_contexts().erase(this);
  without_gil([this] { context_.reset(); });
}

void OwnedContext::close(TimeoutArgument timeout) {
  wait_interruptibly<StillInUse>(timeout.value_or(peer_timeout().count()),
                                 [this](Seconds slice) { context_->close(slice); });
  closed_ = true;
}

Seconds OwnedContext::longest_peer_timeout() {
  Seconds longest{};
  for (const OwnedContext* context : live_contexts()) longest = std::max(longest, context->peer_timeout());
  return longest;
}

void OwnedContext::close_all() {
  // Other threads run while one closes, and must not destroy the rest meanwhile.
  std::vector<nb::object> held;
  for (OwnedContext* context : live_contexts()) held.push_back(nb::find(context));
  const auto start = std::chrono::steady_clock::now();
  for (nb::object& object : held) {
    const Seconds left = patience_at_exit - (std::chrono::steady_clock::now() - start);
    try {
      nb::cast<OwnedContext&>(object).close(std::max(left.count(), 0.0));
    } catch (const std::exception&) {
      object.release();  // Leaked: its destructor would wait all over again.
    }
  }
}

}  // namespace peerlane::python
