// measure_bandwidth.

#include <fmt/core.h>

#include <algorithm>

#include "api/blocking.hpp"
#include "api/options.hpp"
#include "peerlane/error.hpp"
#include "peerlane/peer_access.hpp"
#include "probe/machine.hpp"
#include "probe/pattern_buffer.hpp"
#include "route/thresholds.hpp"
#include "transfer/planning/prepare.hpp"

namespace peerlane {
namespace {

using shares::View;

View bytes_at(void* data, std::uint64_t size, Device device, std::shared_ptr<void> owner = nullptr) {
  return View::of({.data = data,
                   .shape = {static_cast<std::int64_t>(size)},
                   .device = device,
                   .owner = std::move(owner)});
}

View allocate_on(int gpu, std::uint64_t size) {
  const auto allocation = memory::allocate(size, Device::cuda(gpu));
  return bytes_at(reinterpret_cast<void*>(allocation->block->address()), size, Device::cuda(gpu),
                  std::const_pointer_cast<memory::Allocation>(allocation));
}

/// Times the copies that a context would make, and keeps them out of any context's statistics.
class Stopwatch {
 public:
  Stopwatch(const MeasureOptions& options, const Options& resolved)
      : options_(options),
        engine_(resolved, watcher_, nullptr),
        router_(resolved.routing, engine_, transfer::Router::Purpose::measuring) {}
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;

  ~Stopwatch() {
    engine_.shut();
    engine_.drain(os::never);
    watcher_.retire();
  }

  Measurement measure(int src, int dst) {
    std::vector<Flow> flows{make_flow(src, dst)};
    if (options_.both_ways) flows.push_back(make_flow(dst, src));
    time(flows);
    std::vector<Seconds> times(options_.repeats);
    for (Seconds& each : times) each = time(flows);
    for (const Flow& flow : flows) check(flow);

    const auto median = times.begin() + options_.repeats / 2;
    std::ranges::nth_element(times, median);
    const auto& crossing = flows.front().copy.itinerary->legs.front().facts.crossing;
    return {.src = to_string(Device::cuda(src)),
            .dst = to_string(Device::cuda(dst)),
            .route = crossing ? crossing->route.kind : RouteKind::direct,
            .both_ways = options_.both_ways,
            .nbytes = options_.size,
            .gb_per_s = static_cast<double>(options_.size * flows.size()) / median->count() / 1e9};
  }

 private:
  struct Flow {
    View dst;
    transfer::Prepared copy;
    std::uint64_t seed;
  };

  Flow make_flow(int src, int dst) {
    const View from = allocate_on(src, options_.size);
    const View to = allocate_on(dst, options_.size);
    std::vector<std::byte> pattern(options_.size);
    probe::write_pattern(pattern, ++seeds_used_);
    run(prepare(from, bytes_at(pattern.data(), pattern.size(), Device::cpu())));
    return {to, prepare(to, from), seeds_used_};
  }

  void check(const Flow& flow) {
    std::vector<std::byte> arrived(options_.size);
    run(prepare(bytes_at(arrived.data(), arrived.size(), Device::cpu()), flow.dst));
    if (const std::uint64_t wrong = probe::count_wrong(arrived, flow.seed); wrong != 0) {
      throw Error(fmt::format("{} of {} bytes arrived wrong on {}, by this route: {}", wrong, arrived.size(),
                              to_string(flow.dst.device()), to_string(flow.copy.itinerary->route())));
    }
  }

  Seconds time(std::span<const Flow> flows) {
    std::vector<transfer::SharedStatus> running;
    running.reserve(flows.size());
    const os::Deadline began = os::Clock::now();
    for (const Flow& flow : flows) running.push_back(engine_.start(flow.copy, {}));
    for (const transfer::SharedStatus& status : running) detail::complete(engine_, *status);
    return os::Clock::now() - began;
  }

  transfer::Prepared prepare(const View& dst, const View& src) {
    const transfer::Pair pair{&dst, &src};
    return transfer::prepare({&pair, 1}, &router_);
  }

  void run(const transfer::Prepared& copy) { detail::complete(engine_, *engine_.start(copy, {})); }

  const MeasureOptions& options_;
  sync::Watcher watcher_;
  transfer::Engine engine_;
  transfer::Router router_;
  std::uint64_t seeds_used_ = 0;
};

void check_arguments(int src, int dst, const MeasureOptions& options) {
  constexpr std::uint64_t most_bytes = std::uint64_t{1} << 48;
  if (src < 0 || dst < 0)
    throw std::invalid_argument(
        fmt::format("a GPU's number cannot be negative, as {} is", std::min(src, dst)));
  if (options.size == 0 || options.size > most_bytes)
    throw std::invalid_argument(fmt::format("size must be 1 to 2^48, not {}", options.size));
  if (options.repeats < 1)
    throw std::invalid_argument(fmt::format("repeats must be at least 1, not {}", options.repeats));
}

bool is_slower_than_staging(const Measurement& direct) {
  const Topology machine = probe::machine();
  if (machine.find_gpu(direct.src) == nullptr || machine.find_gpu(direct.dst) == nullptr) return false;
  const std::optional<Bandwidth> staged = machine.link(direct.src, direct.dst).staged_bandwidth;
  return staged && staged->gb_per_s > direct.gb_per_s;
}

}  // namespace

Measurement measure_bandwidth(int src, int dst, const MeasureOptions& options) {
  check_arguments(src, dst, options);
  Options resolved = detail::resolve({.strict = false, .routing = options.routing});
  cuda::require_gpu(src);
  cuda::require_gpu(dst);
  Measurement result = Stopwatch(options, resolved).measure(src, dst);
  if (src == dst || options.size < route::thresholds::telling_measurement) return result;

  // Whatever slowed it may slow staging as much, so a pair is not taken off peer access for a mere estimate.
  if (result.route == RouteKind::direct && !result.both_ways && is_slower_than_staging(result)) {
    resolved.routing.max_peer_class = LinkClass::self;
    probe::keep(Stopwatch(options, resolved).measure(src, dst));
  }
  probe::keep(result);
  return result;
}

}  // namespace peerlane
