#include "bench/measure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <future>
#include <numeric>
#include <utility>

namespace peerlane::cli {
namespace {

constexpr std::size_t fewest_repetitions = 5;
constexpr std::size_t most_repetitions = 101;
constexpr Seconds time_for_repetitions{0.5};
// Each new peer costs two new pools.
constexpr int most_new_peers = 3;

Transfer finished(Transfer transfer) {
  transfer.wait();
  return transfer;
}

}  // namespace

Bench::Bench(Side& far, Testbed testbed, Method method, const Progress& progress)
    : far_(far), testbed_(std::move(testbed)), method_(method), progress_(progress) {}

void Bench::measure_copies(const Workload& workload, std::span<const Op> ops,
                           const std::function<void(const CopyResult&)>& report) {
  if (ops.size() > 1 && !workload.reversible()) {
    for (const Op& op : ops) measure_copies(workload, {&op, 1}, report);
    return;
  }
  prepare(workload, ops.front());
  {
    const std::string token = far_.share({});
    std::optional<Opened> far;
    const Seconds open = time_of([&] { far = near_.context().open(token); });
    std::optional<Ceiling> ceiling;
    for (const Op op : ops) {
      // A source must hold its own pattern alone, and this one was the last destination.
      if (op != ops.front()) refill(op == Op::get ? far_ : near_);

      progress_.step(fmt::format("first {}", to_string(op)));
      Expected expected = nothing_copied(op);
      const Timed cold = copy(workload, op, *far, expected);
      verify(op, expected);

      progress_.step("preparing the ceiling");
      if (!ceiling) {
        // The ceiling takes the rails that have carried bytes, and some may have come too late for the first.
        if (cold.route.lane == Lane::tcp && near_.rails().size() > 1) copy(workload, op, *far, expected);
        ceiling = make_ceiling({cold.route.lane, testbed_.near, testbed_.far, workload.nbytes()},
                               near_.context(), far_);
      }
      CopyResult result;
      result.workload = workload;
      result.op = op;
      result.threads = near_.context().options().threads.value();
      result.open = open;
      result.cold = cold.time;
      if (ceiling) result.ceiling_name = ceiling->name;
      repeat_copies(*far, ceiling, result);
      report(result);
    }
  }
  release();
}

void Bench::repeat_copies(const Opened& far, const std::optional<Ceiling>& ceiling, CopyResult& result) {
  const Op op = result.op;
  // Otherwise the first transfer's bytes would vouch for those that follow.
  refill(op == Op::get ? near_ : far_);
  Expected expected = nothing_copied(op);

  if (testbed_.busy_owner) far_.keep_busy(true);
  if (ceiling) ceiling->copy(op);
  const RailUse before = rail_use();
  for (Seconds spent{}; !enough(result.warm, spent);) {
    // Seldom enough that drawing does not disturb short transfers.
    if (std::has_single_bit(result.warm.times.size() + 1))
      progress_.step(fmt::format("timing {}s", to_string(op)));
    if (ceiling) spent += result.ceiling.times.emplace_back(time_of([&] { ceiling->copy(op); }));
    Timed warm = copy(result.workload, op, far, expected);
    result.warm.times.push_back(warm.time);
    result.route = std::move(warm.route);
    spent += warm.time;
  }
  if (testbed_.busy_owner) far_.keep_busy(false);
  verify(op, expected);
  result.rail_use = rail_use().since(before);
}

RailUse Bench::rail_use() { return RailUse::so_far(near_.rails(), far_.rails()); }

Bench::Timed Bench::copy(const Workload& workload, Op op, const Opened& far, Expected& expected) {
  Context& context = near_.context();
  const Opened& destination = op == Op::get ? near_.registered() : far;
  const Opened& source = op == Op::get ? far : near_.registered();
  const auto timed = [](const auto& start) {
    std::optional<Transfer> transfer;
    const Seconds time = time_of([&] { transfer = finished(start()); });
    return Timed{time, transfer->route()};
  };

  if (workload.kind() == Workload::Kind::weights) {
    const Bundle to = destination;
    const Bundle from = source;
    return timed([&] { return context.copy(to, from); });
  }
  const View to = destination;
  const View from = source;
  if (workload.kind() == Workload::Kind::contiguous) return timed([&] { return context.copy(to, from); });

  const Paging paging = workload.paging();
  const BlockIds to_blocks = draw_blocks(paging);
  const BlockIds from_blocks = draw_blocks(paging);
  expected.record(to_blocks, from_blocks);
  return timed([&] {
    return context.copy(paging.select(to, Role::destination, to_blocks),
                        paging.select(from, Role::source, from_blocks));
  });
}

SetupResult Bench::measure_setup(const Workload& workload) {
  const Paging paging = workload.paging();
  const int peers = std::min(method_.repeat.value_or(most_new_peers), most_new_peers);
  SetupResult result;
  result.workload = workload;
  for (int peer = 1; peer <= peers; ++peer) {
    prepare(workload, Op::get);
    progress_.step(fmt::format("new peer {} of {}", peer, peers));
    {
      Context& context = near_.context();
      const View cache = near_.registered();
      const BlockIds near_blocks = draw_blocks(paging);
      const BlockIds far_blocks = draw_blocks(paging);
      const std::string first_token = far_.share(far_blocks);
      std::optional<View> request;
      std::optional<Transfer> transfer;
      result.first_transfer.times.push_back(time_of([&] {
        request = View(context.open(first_token));
        transfer = finished(context.copy(paging.select(cache, Role::destination, near_blocks), *request));
      }));
      result.route = transfer->route();

      for (Seconds spent{}; peer == peers && !enough(result.open, spent); spent += result.open.times.back()) {
        const std::string token = far_.share(draw_blocks(paging));
        std::optional<Opened> opened;
        result.open.times.push_back(time_of([&] { opened = context.open(token); }));
      }

      Expected expected = nothing_copied(Op::get);
      expected.record(near_blocks, far_blocks);
      verify(Op::get, expected);
    }
    release();
  }
  return result;
}

void Bench::prepare(const Workload& workload, Op op) {
  progress_.step("allocating and filling");
  near_seed_ = random_();
  far_seed_ = random_();
  const auto assignment = [&](Op sends_on, const Place& place, std::uint64_t seed) {
    const Role role = op == sends_on ? Role::source : Role::destination;
    return Assignment{workload, role, place, method_.lane, method_.threads, seed};
  };
  std::future<void> far =
      std::async(std::launch::async, [&] { far_.prepare(assignment(Op::get, testbed_.far, far_seed_)); });
  near_.prepare(assignment(Op::put, testbed_.near, near_seed_));
  far.get();
}

void Bench::release() {
  // The near side first, since it maps the far side's memory.
  near_.release();
  far_.release();
}

void Bench::refill(Side& side) {
  progress_.step("filling");
  side.fill((&side == &near_ ? near_seed_ : far_seed_) = random_());
}

void Bench::verify(Op op, const Expected& expected) {
  progress_.step("verifying");
  (op == Op::get ? near_ : far_).verify(expected);
}

Expected Bench::nothing_copied(Op op) const {
  if (op == Op::get) return {.own_seed = near_seed_, .source_seed = far_seed_};
  return {.own_seed = far_seed_, .source_seed = near_seed_};
}

BlockIds Bench::draw_blocks(const Paging& paging) {
  BlockIds blocks(Paging::pool_blocks);
  std::iota(blocks.begin(), blocks.end(), 0);
  std::ranges::shuffle(blocks, random_);
  blocks.resize(paging.blocks());
  return blocks;
}

bool Bench::enough(const Samples& samples, Seconds spent) const {
  const std::size_t count = samples.times.size();
  if (method_.repeat) return std::cmp_greater_equal(count, *method_.repeat);
  return count >= most_repetitions || (count >= fewest_repetitions && spent >= time_for_repetitions);
}

}  // namespace peerlane::cli
