// copy and plan.

#include "api/handles.hpp"
#include "api/options.hpp"
#include "os/log.hpp"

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

transfer::Prepared prepare(const SharedCore& core, std::span<const View> dst, std::span<const View> src) {
  if (dst.size() != src.size()) {
    throw std::invalid_argument(
        fmt::format("the lists pair up, but have {} destinations and {} sources", dst.size(), src.size()));
  }
  std::vector<transfer::Pair> pairs;
  pairs.reserve(dst.size());
  for (std::size_t i = 0; i < dst.size(); ++i) pairs.push_back({inner(core, dst[i]), inner(core, src[i])});
  return core->engine.prepare(pairs);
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

transfer::Prepared prepare(const SharedCore& core, const Bundle& dst, const Bundle& src) {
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
  return core->engine.prepare(pairs);
}

/// What `peerlane::copy` needs of a context.
struct NearCopies {
  Options options = detail::resolve({});
  sync::Watcher watcher;
  transfer::Engine engine{*options.threads, *options.strict, watcher, nullptr};
};

}  // namespace

Transfer Context::copy(const View& dst, const View& src, const CopyOptions& options) {
  return copy(std::span(&dst, 1), std::span(&src, 1), options);
}

Transfer Context::copy(std::span<const View> dst, std::span<const View> src, const CopyOptions& options) {
  return detail::start(core_, prepare(core(), dst, src), options);
}

Transfer Context::copy(const Bundle& dst, const Bundle& src, const CopyOptions& options) {
  return detail::start(core_, prepare(core(), dst, src), options);
}

Plan Context::plan(const View& dst, const View& src) { return plan(std::span(&dst, 1), std::span(&src, 1)); }

Plan Context::plan(std::span<const View> dst, std::span<const View> src) {
  return Access::make_plan({core_, prepare(core(), dst, src)});
}

Plan Context::plan(const Bundle& dst, const Bundle& src) {
  return Access::make_plan({core_, prepare(core(), dst, src)});
}

void copy(const Tensor& dst, const Tensor& src) {
  transfer::Engine& engine = os::per_process<NearCopies>().engine;
  const shares::View to(std::make_shared<shares::Region>(std::span(&dst, 1), false));
  const shares::View from(std::make_shared<shares::Region>(std::span(&src, 1), false));
  const transfer::Pair pair{&to, &from};
  const auto status = engine.start(engine.prepare({&pair, 1}), std::nullopt, std::nullopt);
  status->observed = true;
  engine.wait(*status, os::never);
  if (status->failure()) status->failure()->raise();
}

}  // namespace peerlane
