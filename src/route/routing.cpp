// The routing options, and the text forms of what is chosen by them.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <stdexcept>

#include "route/crossing.hpp"

namespace peerlane {

std::string_view to_string(PeerMode mode) {
  if (mode == PeerMode::automatic) return "auto";
  return mode == PeerMode::read ? "read" : "write";
}

PeerMode parse_peer_mode(std::string_view name) {
  for (const PeerMode mode : {PeerMode::automatic, PeerMode::read, PeerMode::write}) {
    if (to_string(mode) == name) return mode;
  }
  throw std::invalid_argument(fmt::format("unknown peer mode '{}'; use auto, read or write", name));
}

LinkClass parse_peer_class(std::string_view name) {
  const auto is_letter = [](unsigned char given, char wanted) { return std::tolower(given) == wanted; };
  if (std::ranges::equal(name, std::string_view("none"), is_letter)) return LinkClass::self;
  try {
    if (const LinkClass parsed = parse_link_class(name); parsed != LinkClass::unknown) return parsed;
  } catch (const std::invalid_argument&) {
    // Its list of names is not this option's.
  }
  throw std::invalid_argument(
      fmt::format("unknown class '{}'; use none, NVLink, PIX, PXB, PHB, NODE or SYS", name));
}

std::string_view to_string(GpuRoute::Engine engine) {
  return engine == GpuRoute::Engine::kernel ? "kernel" : "copy_engine";
}

std::string to_string(const GpuRoute& route) {
  std::string hops;
  for (const std::string& hop : route.hops) hops += (hops.empty() ? "" : " -> ") + hop;
  std::string text = fmt::format("{}: {}, {}; {}", to_string(route.kind), hops, route.method,
                                 route::to_string(route.bandwidth));
  for (const std::string& reason : route.reasons) text += "\n  " + reason;
  return text;
}

std::string route::to_string(const std::optional<Bandwidth>& bandwidth) {
  if (!bandwidth) return "an unknown speed";
  return fmt::format("{:.{}f} GB/s ({})", bandwidth->gb_per_s, bandwidth->gb_per_s < 100 ? 1 : 0,
                     peerlane::to_string(bandwidth->source));
}

Routing route::completed(Routing routing) {
  constexpr std::chrono::duration<double> shortest_trial{0.01};
  constexpr std::chrono::duration<double> longest_trial = std::chrono::days(1);
  routing.prefer_nvlink = routing.prefer_nvlink.value_or(true);
  routing.max_peer_class = routing.max_peer_class.value_or(LinkClass::sys);
  routing.min_peer_size = routing.min_peer_size.value_or(0);
  routing.peer_mode = routing.peer_mode.value_or(PeerMode::automatic);
  routing.trial_timeout = routing.trial_timeout.value_or(std::chrono::seconds(2));

  if (*routing.max_peer_class > LinkClass::sys)
    throw std::invalid_argument("max_peer_class cannot be 'unknown'; SYS allows every pair");
  if (routing.relays && std::ranges::any_of(*routing.relays, [](int gpu) { return gpu < 0; }))
    throw std::invalid_argument(
        "relays (PEERLANE_RELAYS) holds a negative number; each is the N of 'cuda:N'");
  if (!(routing.trial_timeout->count() >= shortest_trial.count())) {
    throw std::invalid_argument(
        fmt::format("trial_timeout (PEERLANE_TRIAL_TIMEOUT) must be at least {} s, not {}",
                    shortest_trial.count(), routing.trial_timeout->count()));
  }
  routing.trial_timeout = std::min(*routing.trial_timeout, longest_trial);
  return routing;
}

}  // namespace peerlane
