#include "transfer/engine.hpp"

#include <fmt/core.h>

#include "lanes/transport.hpp"
#include "peerlane/error.hpp"
#include "route/thresholds.hpp"
#include "transfer/planning/prepare.hpp"
#include "transfer/serving/far_trial.hpp"

namespace peerlane::transfer {
namespace {

void read_runs(const Leg& leg, layout::Range range) {
  const lanes::Transport& transport = lanes::transport(leg.choice.lane);
  const os::Process owner = leg.peer->process();
  leg.peer->throw_if_lost();
  layout::Cursor far(leg.far.sequence, range.from);
  std::vector<iovec> near_runs;
  std::vector<iovec> far_runs;
  for (std::uint64_t done = 0, bytes = 0; done < range.bytes; done += bytes) {
    // Either side may fill its batch first.
    layout::Cursor near(leg.near.sequence, range.from + done);
    layout::Cursor near_ahead = near;
    bytes = take_batch(far, take_batch(near_ahead, range.bytes - done, near_runs), far_runs);
    take_batch(near, bytes, near_runs);
    transport.read(owner, near_runs, far_runs);
  }
}

}  // namespace

Prepared Engine::prepare(std::span<const Pair> pairs) {
  Prepared prepared = transfer::prepare(pairs, &router_);
  for (const Leg& leg : prepared.itinerary->legs) {
    if (!leg.choice.fallback) continue;
    if (const auto refusal = traffic_.fall_back(to_string(route::explain(leg.facts)))) refusal->raise();
  }
  return prepared;
}

SharedRun Engine::admit(const Prepared& prepared, Errand errand) {
  check_notice(errand, *prepared.itinerary);
  return std::make_shared<Run>(prepared, std::move(errand), traffic_);
}

SharedStatus Engine::start(const Prepared& prepared, sync::Prerequisites after, Errand errand) {
  const SharedRun run = admit(prepared, std::move(errand));
  const auto proceed = [this, run](const sync::Prerequisites& awaited) {
    awaited.failure() ? run->fail(*awaited.failure()) : launch(run);
  };
  if (after.are_settled()) {
    proceed(after);
  } else {
    run->status()->note_wait(Awaited::of(after));
    const auto awaited = std::make_shared<sync::Prerequisites>(std::move(after));
    traffic_.watcher.watch(
        [waiting = run.get(), awaited] { return awaited->are_settled() || waiting->should_stop(); },
        [proceed, awaited] { proceed(*awaited); });
  }
  return run->status();
}

bool Engine::wait(const Status& status, os::Deadline deadline) {
  // A GPU copy is usually over sooner than a sleeping thread would hear of it.
  if (!status.is_settled() && traffic_.watcher.is_watching()) {
    os::spin_until(std::min(deadline, os::Clock::now() + route::thresholds::busy_wait), [&] {
      traffic_.watcher.poll();
      return status.is_settled() || !traffic_.watcher.is_watching();
    });
  }
  return status.wait(deadline);
}

bool Engine::drain(os::Deadline deadline) {
  if (!os::poll_until(deadline, [this] { return traffic_.in_flight.is_empty(); })) return false;
  threads_.retire();
  return true;
}

std::unique_ptr<probe::TrialTarget> Engine::borrow_target(const peers::SharedPeer& owner,
                                                          const cuda::Uuid& owners_gpu, int gpu,
                                                          os::Duration patience) {
  return borrow_trial_target(client_->open_link(owner, Lane::cuda_ipc), owners_gpu, gpu, patience);
}

std::string Engine::against_detour(int src, int dst, const route::Detour& detour) {
  return nic_detours_.obstacle(src, dst, {detour.out.nic, detour.in.nic});
}

void Engine::launch(const SharedRun& run) {
  run->attempt([&] {
    const std::vector<sync::SharedWork> works = run->begin();
    for (std::size_t i = 0; i < works.size(); ++i) {
      const Leg& leg = run->itinerary().legs[i];
      start_leg(leg, {0, leg.bytes()}, works[i]);
    }
  });
}

void Engine::start_leg(const Leg& leg, layout::Range range, const sync::SharedWork& work) {
  switch (leg.choice.way) {
    case route::Way::mapped:
      if (const std::optional<int> relay = leg.third_gpu())
        return copier_.start_relayed(leg.dst(), leg.src(), *relay, range, work);
      if (leg.takes_nic_detour()) return start_by_nics(leg, range, work);
      return copier_.start(leg.dst(), leg.src(), range, work);
    case route::Way::accessed:
      return read_runs(leg, range);
    case route::Way::served:
      return client_->start(leg, range, work);
  }
}

void Engine::start_by_nics(const Leg& leg, layout::Range range, const sync::SharedWork& work) {
  sync::spread(threads_, work, range, route::thresholds::pipeline_chunk,
               [this, &leg, &running = *work](layout::Range chunk) {
                 nic_detours_.copy(leg.dst(), leg.src(), chunk, *leg.facts.crossing->nics, running);
               });
}

}  // namespace peerlane::transfer
