#include "transfer/engine.hpp"

#include <fmt/core.h>

#include "lanes/transport.hpp"
#include "peerlane/error.hpp"
#include "route/thresholds.hpp"
#include "wire/peer_messages.hpp"

namespace peerlane::transfer {
namespace {

void check_notice(const std::string& notice, const Itinerary& itinerary) {
  if (itinerary.peers.empty())
    throw std::invalid_argument("a notice goes to the far side, and this copy has none");
  if (notice.size() > wire::Notice::max_bytes) {
    throw std::invalid_argument(
        fmt::format("a notice has {} bytes, and the limit is {}", notice.size(), wire::Notice::max_bytes));
  }
}

void read_runs(const Leg& leg, layout::Range range) {
  const lanes::Transport& transport = lanes::transport(leg.choice.lane);
  layout::Cursor far(leg.far.sequence, range.from);
  std::vector<iovec> near_runs;
  std::vector<iovec> far_runs;
  for (std::uint64_t done = 0, bytes = 0; done < range.bytes; done += bytes) {
    // Either side may fill its batch first.
    layout::Cursor near(leg.near.sequence, range.from + done);
    layout::Cursor near_ahead = near;
    bytes = take_batch(far, take_batch(near_ahead, range.bytes - done, near_runs), far_runs);
    take_batch(near, bytes, near_runs);
    transport.read(leg.peer->terms().process, near_runs, far_runs);
  }
}

}  // namespace

Prepared Engine::prepare(std::span<const Pair> pairs) {
  Prepared prepared = transfer::prepare(pairs);
  for (const Leg& leg : prepared.itinerary->legs) {
    if (!leg.choice.fallback) continue;
    const Route route = route::explain(leg.facts);
    if (strict_)
      throw Unsupported("the context is strict, and this copy would take a slower path, " + to_string(route));
    ledger_.mention(route);
  }
  return prepared;
}

std::shared_ptr<Status> Engine::start(const Prepared& prepared, std::optional<sync::Prerequisites> after,
                                      std::optional<std::string> notice) {
  if (notice) check_notice(*notice, *prepared.itinerary);
  if (!after) shares::add_current_streams(after.emplace(), prepared.regions);
  const auto run = std::make_shared<Run>(prepared, std::move(notice), in_flight_, ledger_, watcher_);
  const auto proceed = [this, run](const sync::Prerequisites& awaited) {
    awaited.failure() ? run->fail(*awaited.failure()) : launch(run);
  };
  if (after->are_settled()) {
    proceed(*after);
  } else {
    const auto awaited = std::make_shared<sync::Prerequisites>(std::move(*after));
    watcher_.watch(
        [waiting = run.get(), awaited] { return awaited->are_settled() || waiting->should_stop(); },
        [proceed, awaited] { proceed(*awaited); });
  }
  return run->status();
}

bool Engine::wait(const Status& status, os::Deadline deadline) {
  // A GPU copy is usually over sooner than a sleeping thread would hear of it.
  if (!status.is_settled() && watcher_.is_watching()) {
    os::spin_until(std::min(deadline, os::Clock::now() + route::thresholds::busy_wait), [&] {
      watcher_.poll();
      return status.is_settled() || !watcher_.is_watching();
    });
  }
  return status.wait(deadline);
}

bool Engine::drain(os::Deadline deadline) {
  if (!os::poll_until(deadline, [this] { return in_flight_.is_empty(); })) return false;
  threads_.retire();
  return true;
}

void Engine::launch(const std::shared_ptr<Run>& run) {
  run->attempt([&] {
    const std::vector<sync::SharedWork> works = run->begin();
    for (std::size_t i = 0; i < works.size(); ++i) start_leg(run->itinerary().legs[i], works[i]);
  });
}

void Engine::start_leg(const Leg& leg, const sync::SharedWork& work) {
  switch (leg.choice.way) {
    case route::Way::mapped:
      return copier_.start(leg.dst(), leg.src(), work);
    case route::Way::accessed:
      return start_reading(leg, work);
    case route::Way::served:
      return client_->start(leg, {0, leg.bytes()}, work);
  }
}

void Engine::start_reading(const Leg& leg, const sync::SharedWork& work) {
  if (leg.bytes() <= route::thresholds::inline_copy) return read_runs(leg, {0, leg.bytes()});
  sync::spread(threads_, work, leg.bytes(), route::thresholds::cpu_chunk,
               [&leg](layout::Range chunk) { read_runs(leg, chunk); });
}

}  // namespace peerlane::transfer
