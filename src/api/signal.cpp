#include <fmt/core.h>

#include "api/ordering.hpp"
#include "cuda/gpu.hpp"
#include "peerlane/error.hpp"

namespace peerlane {
namespace {

using detail::Access;

const detail::SignalHandle& owned(const Signal& signal, std::string_view doing) {
  const detail::SignalHandle& handle = Access::of(signal);
  handle.core->check_not_inherited();
  if (!handle.near)
    throw std::invalid_argument(fmt::format("only a signal's owner can {} it; peers post", doing));
  return handle;
}

void hold_until(detail::Core& core, const std::shared_ptr<sync::Signal>& signal, std::uint64_t value,
                const transfer::SharedStatus& status, streams::SharedPassage passage) {
  const transfer::SharedRun run =
      core.engine.admit(transfer::Prepared::without_bytes(), {.status = status, .counts = false});
  run->begin();
  status->note_wait({transfer::Awaited::Kind::signal, value});
  status->on_stop([weak = std::weak_ptr(signal)] {
    if (const auto alive = weak.lock()) alive->sweep();
  });
  signal->hold_until(value, sync::holding(run, std::move(passage)));
}

/// Without a value, it is the signal's next turn.
Transfer await(const Signal& signal, std::optional<std::uint64_t> value,
               const std::optional<CudaStream>& given) {
  const detail::SignalHandle& handle = owned(signal, "wait for");
  detail::Core& core = *handle.core;
  core.check_open();
  core.engine.traffic().check_room();
  const std::optional<cuda::CallerStream> stream = detail::order_of(After(), given).stream;
  const auto begin = [&core, near = handle.near, value](const transfer::SharedStatus& status,
                                                        streams::SharedPassage passage) {
    hold_until(core, near, value ? *value : near->next_turn(), status, std::move(passage));
  };

  // A stream's turns go in its order, which for a graph is known only when it runs.
  if (stream && (stream->capture != nullptr || !value)) {
    return Access::make_transfer(handle.core,
                                 core.streams.defer(stream, {}, transfer::Prepared::without_bytes(), begin));
  }
  const auto status = std::make_shared<transfer::Status>();
  const bool must_stop = stream && handle.near->value() < *value;
  begin(status, must_stop ? core.streams.stop(*stream, {}, status) : nullptr);
  return Access::make_transfer(handle.core, status);
}

}  // namespace

Signal detail::make_signal(const SharedCore& core) {
  const auto signal = std::make_shared<sync::Signal>();
  core->signals.add(signal);
  return Access::make<Signal>(SignalHandle{core, signal});
}

std::function<void(transfer::Status&)> detail::posting(const Signal& signal, std::uint64_t count) {
  const SignalHandle& handle = Access::of(signal);
  handle.core->check_open();
  return [near = handle.near, far = handle.far, count](transfer::Status& status) {
    if (status.has_failed()) return;
    if (near) return near->add(count);
    if (far->is_known_revoked()) return status.fail(far->peer->loss_or(shares::revoked_signal()));
    far->peer->send(wire::Post{far->id, count});
  };
}

Signal Context::signal() { return detail::make_signal(core()); }

std::optional<Peer> Signal::peer() const {
  const detail::SignalHandle& handle = Access::of(*this);
  if (!handle.far) return std::nullopt;
  return Access::make<Peer>(detail::PeerHandle{handle.core, handle.far->peer});
}

Transfer Signal::post(std::uint64_t count, const Ordering& ordering) const {
  const detail::SignalHandle& handle = Access::of(*this);
  transfer::Errand errand{.last_step = detail::posting(*this, count), .counts = false};
  const auto nothing = transfer::Prepared::without_bytes(handle.far ? handle.far->peer : nullptr);
  return Access::make_transfer(
      handle.core, detail::start(*handle.core, nothing, detail::order_of(ordering.after, ordering.stream),
                                 std::move(errand)));
}

std::uint64_t Signal::value() const { return owned(*this, "read").near->value(); }

void Signal::wait(std::uint64_t value, TimeLimit timeout) const {
  const detail::SignalHandle& handle = owned(*this, "wait for");
  const os::Deadline deadline = os::deadline_after(timeout);
  handle.core->check_open();
  if (!handle.near->wait(value, deadline))
    throw Timeout(
        fmt::format("the signal is at {}, and has not reached {} yet", handle.near->value(), value));
}

Transfer Signal::when(std::uint64_t value, std::optional<CudaStream> stream) const {
  return await(*this, value, stream);
}

Transfer Signal::next(std::optional<CudaStream> stream) const { return await(*this, std::nullopt, stream); }

DeviceSignal Signal::device_handle() const {
  const detail::SignalHandle& handle = owned(*this, "wait for");
  handle.core->check_open();
  const std::optional<int> gpu = cuda::any_gpu_in_use();
  if (!gpu)
    throw Unsupported("a signal's device handle is for kernels, and this process has not used a GPU yet");
  const sync::Signal::Words& words = handle.near->pin(*gpu);
  return {.value = reinterpret_cast<const std::uint64_t*>(words.value.address()),
          .broken = reinterpret_cast<const std::uint64_t*>(words.broken.address())};
}

std::string Signal::share(const ShareOptions& options) const {
  const detail::SignalHandle& handle = owned(*this, "share");
  return detail::share(handle.core, {.entries = {}, .signal = handle.near}, options);
}

}  // namespace peerlane
