#include "transfer/stream_order.hpp"

#include "streams/graph.hpp"
#include "transfer/stepping.hpp"

namespace peerlane::transfer {

using streams::SharedPassage;
using Pace = sync::Watcher::Pace;

SharedStatus StreamOrder::start(const Prepared& prepared, sync::Prerequisites after, Errand errand,
                                const cuda::CallerStream& stream) {
  if (const std::optional<Prepared> by_its_gpu = prepared.moved_by(stream.gpu))
    return start(*by_its_gpu, std::move(after), std::move(errand), stream);
  const Itinerary& itinerary = *prepared.itinerary;
  check_notice(errand, itinerary);
  after.hand_to(stream);
  SharedStatus status = errand.status;
  const bool direct = is_direct(itinerary, stream.gpu) && after.are_met();
  const auto steps = [&] {
    return itinerary.legs.empty() ? streams::Steps() : steps_for(itinerary.legs.front(), stream.gpu);
  };

  if (stream.capture == nullptr) {
    direct ? start_directly(prepared, std::move(errand), stream, {})
           : start_at(stop(stream, steps(), status), prepared, std::move(after), std::move(errand));
    return status;
  }
  if (direct && !errand.notice && !errand.last_step) {
    const auto legs = hold_for_graph(prepared, stream);
    legs->queue_on(stream);
    return legs->run().status();
  }
  return defer(
      stream, steps(), prepared, [this, prepared, errand](const SharedStatus& replay, SharedPassage passage) {
        start_at(std::move(passage), prepared, {}, {replay, errand.notice, errand.last_step, errand.counts});
      });
}

void StreamOrder::start_directly(const Prepared& prepared, Errand errand, const cuda::CallerStream& stream,
                                 const Handover& handover) {
  queue_directly(engine_.admit(prepared, std::move(errand)), stream, handover, engine_.traffic().watcher,
                 patience_);
}

SharedPassage StreamOrder::stop(const cuda::CallerStream& stream, streams::Steps steps,
                                const SharedStatus& status) {
  const auto gate = std::make_shared<streams::Gate>(stream.gpu, std::move(steps));
  SharedPassage passage = pass(gate, 0, stream.handle, status);
  gate->queue_on(stream);
  return passage;
}

SharedPassage StreamOrder::pass(std::shared_ptr<streams::Gate> gate, streams::Gate::Pass number,
                                const void* stream, const SharedStatus& status) const {
  return std::make_shared<streams::Passage>(std::move(gate), number, stream, patience_,
                                            std::bind_front(give_up, status));
}

void StreamOrder::start_at(SharedPassage passage, const Prepared& prepared, sync::Prerequisites after,
                           Errand errand) {
  if (!passage) return void(engine_.start(prepared, std::move(after), std::move(errand)));
  SharedRun run = engine_.admit(prepared, std::move(errand));
  run->status()->note_wait(after.has_outcomes() ? Awaited::of(after) : Awaited{Awaited::Kind::stream});
  const auto awaited = std::make_shared<sync::Prerequisites>(std::move(after));
  auto ready = [waiting = run.get(), at = passage.get(), awaited] {
    return waiting->should_stop() || (awaited->are_settled() && (awaited->failure() || at->is_reached()));
  };
  auto proceed = [this, run = std::move(run), passage = std::move(passage), awaited]() mutable {
    if (awaited->failure()) run->fail(*awaited->failure());
    run->attempt([&] { launch(run, passage); });
    passage = nullptr;
    // The last to let go runs the application's deleters, which may wait for the whole GPU.
    sync::Watcher& watcher = engine_.traffic().watcher;
    watcher.watch([] { return true; }, [dropped = std::move(run)] {}, Pace::eager);
  };
  ready() ? proceed() : gatekeeper_.watch(std::move(ready), std::move(proceed), Pace::eager);
}

void StreamOrder::launch(const SharedRun& run, const SharedPassage& passage) {
  const std::vector<sync::SharedWork> works = run->begin();
  if (!works.empty()) passage->watched().note_under_way();
  for (std::size_t i = 0; i < works.size(); ++i) {
    const Leg& leg = run->itinerary().legs[i];
    // The steps are the first leg's. Others, and one that they do not suit, use the library's streams.
    if (const auto order = i == 0 ? single_order(leg, passage->gate()) : std::nullopt) {
      order_whole(*order, works[i], passage);
    } else if (i == 0 && can_be_stepped(leg, passage->gate())) {
      threads_.submit([this, &leg, work = works[i], held = passage]() mutable {
        move_in_steps(engine_, leg, work, std::move(held));
      });
    } else {
      threads_.submit([this, &leg, work = sync::holding(works[i], passage)] {
        work->attempt([&] { engine_.start_leg(leg, {0, leg.bytes()}, work); });
      });
    }
  }
}

void StreamOrder::order_whole(const streams::Order& order, const sync::SharedWork& work,
                              const SharedPassage& passage) {
  const auto gate = passage->gate().shared_from_this();
  const auto fault = std::make_shared<copier::FaultCheck>(gate->gpu());
  engine_.traffic().watcher.stand_by();
  // A bad index must be found before the next replay can add its own.
  sync::SharedWork held = gate->call()->reads_live_lists() ? sync::holding(work, passage) : work;
  engine_.traffic().watcher.watch(
      [has_ended = passage->order(0, order), fault] { return has_ended() || fault->has_faulted(); },
      [held = std::move(held), gate, fault] {
        if (fault->failure()) held->fail(*fault->failure());
        if (auto failure = gate->call()->take_failure()) held->fail(std::move(*failure));
      });
}

SharedStatus StreamOrder::defer(const std::optional<cuda::CallerStream>& stream, streams::Steps steps,
                                const Prepared& held, Begin begin, std::function<bool()> is_due) {
  auto shared_begin = std::make_shared<const Begin>(std::move(begin));
  if (stream && stream->capture != nullptr)
    return defer_to_replays(*stream, std::move(steps), held, std::move(shared_begin));

  SharedRun whole = engine_.admit(held, {.counts = false});
  SharedStatus status = whole->status();
  const auto part = std::make_shared<Status>(status);
  whole->begin();
  status->note_wait({stream ? Awaited::Kind::stream : Awaited::Kind::turn});
  SharedPassage passage = stream ? stop(*stream, std::move(steps), part) : nullptr;
  auto ready = [waiting = whole.get(), at = passage.get(), is_due = std::move(is_due)] {
    return waiting->should_stop() || ((at == nullptr || at->is_reached()) && is_due());
  };
  auto proceed = [this, whole = std::move(whole), part, passage = std::move(passage),
                  kept = std::move(shared_begin)]() mutable {
    if (const auto failure = whole->status()->failure_so_far()) part->stop(*failure);
    begin_part(std::move(whole), part, std::move(passage), std::move(kept));
  };
  (stream ? gatekeeper_ : engine_.traffic().watcher).watch(std::move(ready), std::move(proceed), Pace::eager);
  return status;
}

SharedStatus StreamOrder::defer_to_replays(const cuda::CallerStream& stream, streams::Steps steps,
                                           const Prepared& held, std::shared_ptr<const Begin> begin) {
  const auto legs = hold_for_graph(held, stream);
  const auto gate = std::make_shared<streams::Gate>(stream.gpu, std::move(steps));
  await_replay({gate, legs, begin}, Pace::relaxed);
  legs->keep(std::move(begin));
  gate->queue_on(stream);
  return legs->run().status();
}

void StreamOrder::await_replay(const Captured& captured, Pace pace) {
  const auto proceed = [this, captured] {
    std::shared_ptr<QueuedLegs> legs = captured.legs.lock();
    if (!legs) return;
    const auto replay = std::make_shared<Status>(legs->run().status());
    SharedPassage passage = pass(captured.gate, captured.gate->begin_replay(), captured.gate.get(), replay);
    await_replay(captured, Pace::eager);
    // Nothing is kept here, where it might be the last reference.
    Run* whole = &legs->run();
    begin_part({std::move(legs), whole}, replay, std::move(passage), captured.begin.lock());
  };
  gatekeeper_.watch([captured] { return captured.gate->is_replayed() || captured.legs.expired(); }, proceed,
                    pace);
}

void StreamOrder::begin_part(SharedRun whole, SharedStatus part, SharedPassage passage,
                             std::shared_ptr<const Begin> begin) {
  const auto abandon = [this](Status& failed, const os::Failure& cause) {
    engine_.traffic().fail(failed, cause);
    failed.finish();
  };
  Status& waiting = *part;
  threads_.submit(
      [abandon, whole = std::move(whole), part = std::move(part), passage = std::move(passage),
       begin = std::move(begin)]() mutable {
        part->describe(whole->status()->summary());
        part->then([whole, done = part.get()] { whole->status()->describe(done->summary()); });
        try {
          (*begin)(part, passage);
        } catch (...) {
          abandon(*part, os::Failure::current());
        }
        passage = nullptr;
      },
      [&](const os::Failure& cause) { abandon(waiting, cause); });
}

std::shared_ptr<QueuedLegs> StreamOrder::hold_for_graph(const Prepared& prepared,
                                                        const cuda::CallerStream& stream) {
  const SharedRun run = engine_.admit(prepared, {.counts = false});
  Status& status = *run->status();
  status.observed = true;
  if (run->should_stop()) status.failure_so_far()->raise();
  auto legs = std::make_shared<QueuedLegs>(run);
  streams::when_graph_is_gone(stream, [this, legs]() mutable {
    threads_.submit([last = std::move(legs)] {
      last->inspect();
      // A peer that has gone since the last replay is not worth a warning.
      if (Status& ending = *last->run().status(); !ending.has_failed()) ending.observed = true;
    });
  });
  status.observed = false;
  status.inspect_replays = [weak = std::weak_ptr(legs)] {
    const auto alive = weak.lock();
    if (alive && !alive->run().should_stop()) alive->inspect();
  };
  return legs;
}

void StreamOrder::retire() {
  gatekeeper_.retire();
  threads_.retire();
}

}  // namespace peerlane::transfer
