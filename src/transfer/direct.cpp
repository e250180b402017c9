#include "transfer/direct.hpp"

#include "cuda/gpu.hpp"
#include "memory/pinned_pool.hpp"
#include "streams/warden.hpp"

namespace peerlane::transfer {
namespace {

/// About a thousand operations fit behind a waiting stream, and the next blocks the caller.
constexpr std::uint64_t most_operations = 256;

class Flight {
 public:
  Flight(const SharedRun& run, int gpu, Handover handover)
      : legs_(run),
        handover_(std::move(handover)),
        ended_(memory::make_pinned<sync::Counter>(gpu)),
        fault_(gpu) {}

  void queue_on(const cuda::CallerStream& stream, os::Duration patience) {
    constexpr const char* doing = "queueing a transfer on the stream";
    // Or the watcher might be the one to load the kernels, and block there.
    copier::GpuStation::of(stream.gpu);
    const cuda::OnGpu on_gpu(stream.gpu);
    try {
      if (const auto& flag = handover_.awaited; flag && !flag->is_up()) {
        watch_wait(stream, patience);
        cuda::check(flag->counter->await_on(stream.handle, flag->value), doing);
      }
      legs_.queue_on(stream);
      if (const auto& flag = handover_.raised)
        cuda::check(flag->counter->raise_on(stream.handle, flag->value), doing);
      cuda::check(ended_->raise_on(stream.handle, 1), doing);
    } catch (...) {
      // Some of it may be queued, with nothing to tell when it has ended.
      if (handover_.awaited) release(*handover_.awaited);
      cuda::driver().cuStreamSynchronize(stream.handle);
      throw;
    }
  }

  bool has_ended() {
    if (watched_ && !handover_.awaited->is_up() && legs_.run().should_stop()) release(*handover_.awaited);
    return ended_->reached(1) || fault_.has_faulted();
  }

  void inspect() {
    if (fault_.failure()) legs_.run().fail(*fault_.failure());
    legs_.inspect();
  }

 private:
  static void release(const sync::Flag& flag) {
    if (!flag.is_up()) flag.counter->set(flag.value);
  }

  void watch_wait(const cuda::CallerStream& stream, os::Duration patience) {
    const sync::Flag& flag = *handover_.awaited;
    watched_.emplace(streams::Wait{stream.gpu, stream.handle, patience, [flag] { return !flag.is_up(); },
                                   [flag, status = legs_.run().status()](const os::Failure& cause) {
                                     os::Task sequel = flag.is_up() ? [] {} : give_up(status, cause);
                                     release(flag);
                                     return sequel;
                                   }});
  }

  QueuedLegs legs_;
  Handover handover_;
  std::shared_ptr<sync::Counter> ended_;
  copier::FaultCheck fault_;
  std::optional<streams::Watched> watched_;
};

}  // namespace

bool is_direct(const Itinerary& itinerary, int gpu) {
  std::uint64_t operations = 0;
  for (const Leg& leg : itinerary.legs) {
    if (leg.direct_gpu() != gpu) return false;
    operations += copier::CopyCall::operations(leg.dst(), leg.src());
  }
  return operations <= most_operations;
}

void queue_directly(const SharedRun& run, const cuda::CallerStream& stream, const Handover& handover,
                    sync::Watcher& watcher, os::Duration patience) {
  using Pace = sync::Watcher::Pace;
  run->attempt([&] {
    const auto flight = std::make_shared<Flight>(run, stream.gpu, handover);
    run->status()->note_wait({Awaited::Kind::stream});
    watcher.stand_by();
    flight->queue_on(stream, patience);
    watcher.watch([flying = flight.get()] { return flying->has_ended(); }, [flight] { flight->inspect(); },
                  run->has_sequel() ? Pace::eager : Pace::relaxed);
  });
}

void QueuedLegs::queue_on(const cuda::CallerStream& stream) {
  const cuda::OnGpu on_gpu(stream.gpu);
  for (const Leg& leg : run_->itinerary().legs) {
    if (leg.bytes() == 0) continue;
    calls_.emplace_back(stream.gpu, leg.dst(), leg.src(), copier::CopyCall::On::caller_stream)
        .queue(stream.handle, copier::Move{0, 0, leg.bytes()});
  }
}

void QueuedLegs::inspect() {
  for (copier::CopyCall& call : calls_) {
    if (auto failure = call.take_failure()) run_->fail(std::move(*failure));
  }
}

}  // namespace peerlane::transfer
