// copy and plan.

#include <algorithm>
#include <deque>

#include "api/blocking.hpp"
#include "api/index_lists.hpp"
#include "api/options.hpp"
#include "api/ordering.hpp"
#include "os/log.hpp"
#include "peerlane/error.hpp"

namespace peerlane {
namespace {

using detail::Access;
using detail::SharedCore;

const shares::View* inner(const SharedCore& core, const View& view) {
  const detail::ViewHandle& handle = Access::of(view);
  if (handle.view.is_far() && handle.core != core) {
    throw std::invalid_argument("a far view can be copied only by the context that opened it");
  }
  return &handle.view;
}

std::vector<transfer::Pair> pair_up(const SharedCore& core, std::span<const View> dst,
                                    std::span<const View> src) {
  if (dst.size() != src.size()) {
    throw std::invalid_argument(
        fmt::format("the lists pair up, but have {} destinations and {} sources", dst.size(), src.size()));
  }
  std::vector<transfer::Pair> pairs;
  pairs.reserve(dst.size());
  for (std::size_t i = 0; i < dst.size(); ++i) pairs.push_back({inner(core, dst[i]), inner(core, src[i])});
  return pairs;
}

/// The first few names that `other` lacks.
std::string names_only_in(const Bundle& bundle, const Bundle& other) {
  constexpr int most_shown = 5;
  std::string names;
  int count = 0;
  for (const auto& [name, view] : bundle.entries()) {
    if (!other.contains(name) && ++count <= most_shown)
      names += fmt::format("{}'{}'", count == 1 ? "" : ", ", os::printable(name));
  }
  if (count > most_shown) names += fmt::format(" and {} more", count - most_shown);
  return count == 0 ? "none" : names;
}

std::vector<transfer::Pair> pair_up(const SharedCore& core, const Bundle& dst, const Bundle& src) {
  std::vector<transfer::Pair> pairs;
  pairs.reserve(dst.entries().size());
  for (const auto& [name, view] : dst.entries()) {
    // Names usually come in the same order, which saves looking them up.
    const std::size_t next = pairs.size();
    const bool in_order = next < src.entries().size() && src.entries()[next].first == name;
    if (!in_order && !src.contains(name)) break;
    pairs.push_back(
        {inner(core, view), inner(core, in_order ? src.entries()[next].second : src[name]), &name});
  }
  if (pairs.size() != dst.entries().size() || pairs.size() != src.entries().size()) {
    throw std::invalid_argument(
        fmt::format("the bundles' names differ; only in the destination: {}; only in the source: {}",
                    names_only_in(dst, src), names_only_in(src, dst)));
  }
  return pairs;
}

void check_lists(const transfer::Prepared& prepared) {
  if (prepared.itinerary->can_read_its_lists()) return;
  throw Unsupported(
      "a plan can read an index list on a GPU only where one kernel there makes the whole copy; "
      "use copy, or a list in host memory");
}

Plan make_plan(const SharedCore& core, std::span<const transfer::Pair> pairs) {
  transfer::Prepared prepared = core->engine.prepare(pairs);
  check_lists(prepared);
  return Access::make<Plan>(detail::PlanHandle{core, std::move(prepared)});
}

Transfer start_as_prepared(const SharedCore& core, const transfer::Prepared& prepared,
                           const CopyOptions& options) {
  core->engine.traffic().check_room();
  transfer::Errand errand{.notice = options.notice};
  if (options.signal) errand.last_step = detail::posting(*options.signal, 1);
  const transfer::SharedStatus status = detail::start(
      *core, prepared, detail::order_of(options.after, options.stream, prepared.regions), std::move(errand));
  if (options.signal && Access::of(*options.signal).far)
    detail::track(*Access::of(*options.signal).far->peer, status);
  return Access::make_transfer(core, status);
}

/// What `peerlane::copy` needs of a context.
struct NearCopies {
  Options options = detail::resolve({});
  sync::Watcher watcher;
  transfer::Engine engine{options, watcher, nullptr};
};

}  // namespace

Transfer detail::start(const SharedCore& core, const transfer::Prepared& prepared,
                       const CopyOptions& options) {
  if (!options.max_sms) return start_as_prepared(core, prepared, options);
  const transfer::Prepared limited = prepared.within(route::SmLimit::of(options.max_sms));
  if (options.max_sms == 0) check_lists(limited);
  return start_as_prepared(core, limited, options);
}

Transfer detail::copy(const SharedCore& core, std::span<const transfer::Pair> pairs,
                      const CopyOptions& options) {
  const transfer::Prepared prepared = core->engine.prepare(pairs);
  const auto is_live = [](const transfer::Pair& pair) { return pair.dst->is_live() || pair.src->is_live(); };
  const bool allows_kernel = route::SmLimit::of(options.max_sms).allows_kernel();
  if (std::ranges::none_of(pairs, is_live) || (allows_kernel && prepared.itinerary->can_read_its_lists()))
    return start(core, prepared, options);

  std::deque<shares::View> views;
  std::vector<transfer::Pair> resolved(pairs.begin(), pairs.end());
  for (transfer::Pair& pair : resolved) {
    for (const shares::View** side : {&pair.dst, &pair.src})
      *side = &views.emplace_back(with_lists_read(*core, **side, options.after, options.stream));
  }
  return start(core, core->engine.prepare(resolved), options);
}

Transfer Context::copy(const View& dst, const View& src, const CopyOptions& options) {
  return copy(std::span(&dst, 1), std::span(&src, 1), options);
}

Transfer Context::copy(std::span<const View> dst, std::span<const View> src, const CopyOptions& options) {
  return detail::copy(core_, pair_up(core(), dst, src), options);
}

Transfer Context::copy(const Bundle& dst, const Bundle& src, const CopyOptions& options) {
  return detail::copy(core_, pair_up(core(), dst, src), options);
}

Plan Context::plan(const View& dst, const View& src) { return plan(std::span(&dst, 1), std::span(&src, 1)); }

Plan Context::plan(std::span<const View> dst, std::span<const View> src) {
  return make_plan(core_, pair_up(core(), dst, src));
}

Plan Context::plan(const Bundle& dst, const Bundle& src) {
  return make_plan(core_, pair_up(core(), dst, src));
}

void copy(const Tensor& dst, const Tensor& src) {
  transfer::Engine& engine = os::per_process<NearCopies>().engine;
  const shares::View to = shares::View::of(dst);
  const shares::View from = shares::View::of(src);
  to.region()->keep_mappings();
  from.region()->keep_mappings();
  const transfer::Pair pair{&to, &from};
  const transfer::Prepared prepared = engine.prepare({&pair, 1});
  const auto status = engine.start(prepared, detail::order_of({}, {}, prepared.regions).after);
  detail::complete(engine, *status);
}

}  // namespace peerlane
