#include "route/crossing.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "route/thresholds.hpp"

namespace peerlane::route {
namespace {

bool is_refusal(PeerStatus status) { return status != PeerStatus::ok && status != PeerStatus::unknown; }

/// Estimates are too rough for a small lead to count.
bool is_clearly_faster(const std::optional<Bandwidth>& a, const std::optional<Bandwidth>& b) {
  return a && b && a->gb_per_s > thresholds::clear_lead * b->gb_per_s;
}

bool is_within(LinkClass link, LinkClass farthest) {
  return link <= farthest || (is_nvlink(link) && is_nvlink(farthest)) || farthest == LinkClass::sys;
}

/// Who may move bytes from one GPU to another, the favourite first.
std::vector<int> movers(int from, int to, bool prefers_pull, PeerMode mode) {
  if (mode != PeerMode::automatic) return {mode == PeerMode::read ? to : from};
  return prefers_pull ? std::vector{to, from} : std::vector{from, to};
}

/// What the options and the link have against one GPU moving the bytes. Empty if nothing.
std::string against_mover(const GpuMap& gpus, int from, int to, int mover, const Routing& routing) {
  const int owner = mover == from ? to : from;
  const Link link = gpus.link(mover, owner);
  if (*routing.max_peer_class == LinkClass::self) return "max_peer_class allows no peer access";
  if (!is_within(link.link_class, *routing.max_peer_class)) {
    return fmt::format("the pair's class is {}, and max_peer_class is {}", to_string(link),
                       to_string(*routing.max_peer_class));
  }
  const auto refusal = [&](PeerStatus status, std::string_view what) {
    return fmt::format("the driver gives {} no {} access to {} ({})", gpus.name(mover), what,
                       gpus.name(owner), to_string(status));
  };
  if (is_refusal(link.peer_access)) return refusal(link.peer_access, "peer");
  const PeerStatus status = mover == from ? link.peer_write : link.peer_read;
  return is_refusal(status) ? refusal(status, mover == from ? "write" : "read") : "";
}

std::string direct_method(const RouteStep& step) {
  return fmt::format("{} by {} over {}", step.mover == step.src ? "pushed" : "pulled", step.mover,
                     step.link == to_string(LinkClass::unknown) ? "a link of unknown class" : step.link);
}

class Chooser {
 public:
  Chooser(GpuMap& gpus, const Wish& wish, const Routing& routing)
      : gpus_(gpus), wish_(wish), routing_(routing), link_(gpus.link(wish.src, wish.dst)) {}

  Crossing choose() {
    Crossing chosen = best();
    chosen.route.reasons = std::move(reasons_);
    chosen.fallback = fallback_;
    if (chosen.reversed) {
      chosen.reversed->route.reasons = chosen.route.reasons;
      chosen.reversed->fallback = fallback_;
    }
    return chosen;
  }

 private:
  struct Hop {
    std::optional<int> mover{};
    std::string cause{};  ///< Why there is no mover.
  };

  Crossing best() {
    if (wish_.nbytes < *routing_.min_peer_size) {
      note("not direct or relay: the copy is smaller than min_peer_size, {} bytes", *routing_.min_peer_size);
      return staged();
    }
    const bool is_near = is_nvlink(link_.link_class);
    if (!is_near) note("not direct over NVLink: {}", why_no_nvlink());
    const bool is_slow = !wish_.is_measuring && link_.bandwidth &&
                         link_.bandwidth->source == Bandwidth::Source::measured &&
                         is_clearly_faster(link_.staged_bandwidth, link_.bandwidth);
    if (is_slow) {
      note("not direct: at {}, it is slower than staging, at {}", to_string(link_.bandwidth),
           to_string(link_.staged_bandwidth));
    }
    // A relay and the NICs must beat peer access over PCIe. If that then fails, they need only beat staging.
    const bool has_pcie_peer = !is_near && !is_slow && may_be_peers(gpus_, wish_.src, wish_.dst, routing_);
    const std::size_t noted = reasons_.size();
    if (auto better = has_pcie_peer ? better_than_pcie() : std::nullopt) return std::move(*better);
    const std::size_t against_others = reasons_.size() - noted;
    if (auto crossing = is_slow ? std::nullopt : direct()) return std::move(*crossing);
    const auto outdated = reasons_.begin() + static_cast<std::ptrdiff_t>(noted);
    reasons_.erase(outdated, outdated + static_cast<std::ptrdiff_t>(against_others));

    if (auto crossing = relay(link_.staged_bandwidth, "staging")) return std::move(*crossing);
    if (auto crossing = by_nics(link_.staged_bandwidth, "staging")) return std::move(*crossing);
    return staged();
  }

  std::string why_no_nvlink() const {
    if (link_.link_class == LinkClass::unknown) return "it is unknown how the two are joined";
    return fmt::format("no NVLink joins the two, whose class is {}", to_string(link_));
  }

  std::optional<Crossing> better_than_pcie() {
    constexpr std::string_view rival = "peer access over PCIe";
    std::optional<Crossing> better;
    if (!*routing_.prefer_nvlink) {
      note("not relay: prefer_nvlink is off");
    } else if (wish_.nbytes < thresholds::second_hop) {
      if (!bridges().empty())
        note("not relay: below {} bytes, a second hop does not pay", thresholds::second_hop);
    } else {
      better = relay(link_.bandwidth, rival);
    }
    if (!better) better = by_nics(link_.bandwidth, rival);
    if (better) note("not direct over {}: it is slower, at {}", to_string(link_), to_string(link_.bandwidth));
    return better;
  }

  std::optional<Crossing> direct() {
    const auto [src, dst] = std::pair(wish_.src, wish_.dst);
    Hop hop = find_mover(src, dst, wish_.prefers_pull);
    bool is_reversible = false;
    if (hop.mover && hop.cause.empty() && wish_.wants_either && *routing_.peer_mode == PeerMode::automatic) {
      const Obstacle obstacle = obstacle_to(src, dst, *hop.mover == src ? dst : src);
      is_reversible = obstacle.cause.empty();
      if (obstacle.unexpected) hop = {std::nullopt, obstacle.cause};
    }
    if (!hop.mover) {
      note("not direct: {}", hop.cause);
      return std::nullopt;
    }
    if (!hop.cause.empty()) note("not {}: {}", *hop.mover == src ? "pulled" : "pushed", hop.cause);
    Crossing crossing = direct_by(*hop.mover);
    if (is_reversible)
      crossing.reversed = std::make_shared<Crossing>(direct_by(*hop.mover == src ? dst : src));
    return crossing;
  }

  Crossing direct_by(int mover) const {
    const RouteStep only = step(wish_.src, wish_.dst, mover);
    return {route_of(RouteKind::direct, {only}, link_.bandwidth, direct_method(only)), mover, mover};
  }

  std::optional<Bandwidth> bandwidth_through(int gpu) const {
    return narrower(gpus_.link(wish_.src, gpu).bandwidth, gpus_.link(gpu, wish_.dst).bandwidth);
  }

  /// The GPUs with NVLinks to both ends, the widest first.
  std::vector<int> bridges() const {
    std::vector<int> found;
    for (int gpu = 0; gpu < gpus_.count(); ++gpu) {
      if (gpu != wish_.src && gpu != wish_.dst && is_nvlink(gpus_.link(wish_.src, gpu).link_class) &&
          is_nvlink(gpus_.link(gpu, wish_.dst).link_class)) {
        found.push_back(gpu);
      }
    }
    std::ranges::stable_sort(found, std::greater(), [this](int gpu) {
      return bandwidth_through(gpu).value_or(Bandwidth()).gb_per_s;
    });
    return found;
  }

  std::optional<Crossing> relay(const std::optional<Bandwidth>& to_beat, std::string_view rival) {
    const std::vector<int> candidates = bridges();
    if (candidates.empty()) note("not relay: no third GPU is known to have NVLinks to both");
    // Behind an NVSwitch every GPU is a candidate, and they are ruled out alike.
    std::vector<std::pair<std::string, std::string>> names_by_cause;
    std::optional<Crossing> found;
    for (auto gpu = candidates.begin(); gpu != candidates.end() && !found; ++gpu) {
      std::string cause = gpus_.against_relay(*gpu).value_or("");
      const std::optional<Bandwidth> bandwidth = bandwidth_through(*gpu);
      if (cause.empty() && bandwidth && to_beat && !is_clearly_faster(bandwidth, to_beat)) {
        cause = fmt::format("at {}, it does not clearly beat {}, at {}", to_string(bandwidth), rival,
                            to_string(to_beat));
      }
      if (cause.empty()) found = relay_through(*gpu, cause);
      if (found) continue;
      const auto same = std::ranges::find(names_by_cause, cause, &std::pair<std::string, std::string>::first);
      if (same == names_by_cause.end()) {
        names_by_cause.emplace_back(cause, gpus_.name(*gpu));
      } else {
        same->second += ", " + gpus_.name(*gpu);
      }
    }
    for (const auto& [cause, names] : names_by_cause) note("not relay through {}: {}", names, cause);
    return found;
  }

  /// The relay makes both hops if it may, which leaves the two ends free.
  std::optional<Crossing> relay_through(int gpu, std::string& cause) {
    const Hop in = find_mover(wish_.src, gpu, true);
    const Hop out = in.mover ? find_mover(gpu, wish_.dst, false) : in;
    cause = out.cause;
    if (!out.mover) return std::nullopt;
    if (const Obstacle obstacle = gpus_.against_buffer(gpu); !obstacle.cause.empty()) {
      fallback_ = fallback_ || obstacle.unexpected;
      cause = obstacle.cause;
      return std::nullopt;
    }
    const std::vector steps{step(wish_.src, gpu, *in.mover), step(gpu, wish_.dst, *out.mover)};
    const std::string method = fmt::format("pipelined through {}: {}, then {}", gpus_.name(gpu),
                                           direct_method(steps[0]), direct_method(steps[1]));
    return Crossing{route_of(RouteKind::relay, steps, bandwidth_through(gpu), method), *in.mover, *out.mover,
                    gpu};
  }

  std::optional<Crossing> by_nics(const std::optional<Bandwidth>& to_beat, std::string_view rival) {
    if (link_.link_class != LinkClass::sys || wish_.nbytes < thresholds::second_hop) return std::nullopt;
    const std::optional<Detour> detour = gpus_.detour(wish_.src, wish_.dst, reasons_);
    if (!detour) return std::nullopt;
    if (!is_clearly_faster(detour->bandwidth, to_beat)) {
      note("not by the NICs: at {}, they do not clearly beat {}, at {}", to_string(detour->bandwidth), rival,
           to_string(to_beat));
      return std::nullopt;
    }
    if (const std::string cause = gpus_.against_detour(wish_.src, wish_.dst, *detour); !cause.empty()) {
      note("not by the NICs: {}", cause);
      return std::nullopt;
    }
    const auto& [out, in, bandwidth] = *detour;
    std::vector<RouteStep> steps{
        {gpus_.name(wish_.src), out.nic, std::string(to_string(out.link_class)), out.nic},
        {out.nic, in.nic, "network", out.nic},
        {in.nic, gpus_.name(wish_.dst), std::string(to_string(in.link_class)), in.nic}};
    const std::string method = fmt::format(
        "out through {} and in through {}, around the link between the CPU sockets", out.nic, in.nic);
    Crossing crossing{route_of(RouteKind::staged, std::move(steps), bandwidth, method), wish_.src, wish_.dst};
    crossing.nics = {out.nic, in.nic};
    return crossing;
  }

  Crossing staged() const {
    const std::string src = gpus_.name(wish_.src);
    const std::string dst = gpus_.name(wish_.dst);
    return {route_of(RouteKind::staged, {{src, "host", "PCIe", src}, {"host", dst, "PCIe", dst}},
                     link_.staged_bandwidth, "pipelined through pinned host memory"),
            wish_.src, wish_.dst};
  }

  /// With a mover, the cause is why it is not the favourite.
  Hop find_mover(int from, int to, bool prefers_pull) {
    Hop hop;
    for (const int mover : movers(from, to, prefers_pull, *routing_.peer_mode)) {
      const Obstacle obstacle = obstacle_to(from, to, mover);
      if (obstacle.cause.empty()) return {mover, hop.cause};
      // A pair that has failed one way is not trusted the other.
      if (obstacle.unexpected) return {std::nullopt, obstacle.cause};
      if (hop.cause.empty()) hop.cause = obstacle.cause;
    }
    if (*routing_.peer_mode != PeerMode::automatic)
      hop.cause += fmt::format("; peer_mode is {}", to_string(*routing_.peer_mode));
    return hop;
  }

  Obstacle obstacle_to(int from, int to, int mover) {
    Obstacle obstacle{against_mover(gpus_, from, to, mover, routing_)};
    if (obstacle.cause.empty()) obstacle = gpus_.against_access(mover, mover == from ? to : from);
    fallback_ = fallback_ || obstacle.unexpected;
    return obstacle;
  }

  RouteStep step(int from, int to, int mover) const {
    return {gpus_.name(from), gpus_.name(to), to_string(gpus_.link(from, to)), gpus_.name(mover)};
  }

  static GpuRoute route_of(RouteKind kind, std::vector<RouteStep> steps, std::optional<Bandwidth> bandwidth,
                           std::string method) {
    GpuRoute route;
    route.kind = kind;
    route.hops.push_back(steps.front().src);
    for (const RouteStep& each : steps) route.hops.push_back(each.dst);
    route.steps = std::move(steps);
    route.method = std::move(method);
    route.bandwidth = std::move(bandwidth);
    return route;
  }

  template <class... Args>
  void note(fmt::format_string<Args...> format, Args&&... args) {
    reasons_.push_back(fmt::format(format, std::forward<Args>(args)...));
  }

  GpuMap& gpus_;
  const Wish& wish_;
  const Routing& routing_;
  Link link_;
  std::vector<std::string> reasons_;
  bool fallback_ = false;
};

}  // namespace

Crossing choose_crossing(GpuMap& gpus, const Wish& wish, const Routing& routing) {
  return Chooser(gpus, wish, routing).choose();
}

int size_class(std::uint64_t nbytes, const Routing& routing) {
  if (nbytes < *routing.min_peer_size) return 0;
  return nbytes < thresholds::second_hop ? 1 : 2;
}

bool may_be_peers(const GpuMap& gpus, int from, int to, const Routing& routing) {
  return std::ranges::any_of(movers(from, to, false, *routing.peer_mode), [&](int mover) {
    return against_mover(gpus, from, to, mover, routing).empty();
  });
}

std::string against_fabric_access(bool reads, std::uint64_t nbytes, const Routing& routing) {
  if (*routing.max_peer_class == LinkClass::self) return "max_peer_class allows no peer access";
  if (nbytes < *routing.min_peer_size)
    return fmt::format("the copy is smaller than min_peer_size, {} bytes", *routing.min_peer_size);
  if (*routing.peer_mode != (reads ? PeerMode::write : PeerMode::read)) return "";
  return fmt::format("only the near GPU can move the bytes, and peer_mode is {}",
                     to_string(*routing.peer_mode));
}

std::optional<Bandwidth> narrower(const std::optional<Bandwidth>& a, const std::optional<Bandwidth>& b) {
  if (!a || !b) return std::nullopt;
  Bandwidth slower = b->gb_per_s < a->gb_per_s ? *b : *a;
  // Whatever is known of its parts, the whole has not been measured.
  slower.source = std::max({a->source, b->source, Bandwidth::Source::estimated});
  return slower;
}

}  // namespace peerlane::route
