#include <fmt/core.h>

#include <array>
#include <stdexcept>

#include "os/log.hpp"
#include "peerlane/hardware.hpp"
#include "topology/spelling.hpp"

namespace peerlane {
namespace {

constexpr std::array link_classes{"X", "NVLink", "NVSwitch", "PIX", "PXB", "PHB", "NODE", "SYS", "unknown"};
constexpr std::array peer_statuses{"unknown",
                                   "ok",
                                   "chipset_not_supported",
                                   "gpu_not_supported",
                                   "topology_not_supported",
                                   "disabled_by_registry",
                                   "not_supported"};
constexpr std::array sources{"measured", "estimated", "assumed"};
constexpr std::array ends{"unknown", "gpu", "nvswitch", "cpu"};
constexpr std::array route_kinds{"direct", "relay", "staged"};
constexpr std::array switch_kinds{"host_bridge", "pcie", "nvswitch"};

}  // namespace

std::string_view to_string(LinkClass link) { return link_classes.at(static_cast<std::size_t>(link)); }
std::string_view to_string(PeerStatus status) { return peer_statuses.at(static_cast<std::size_t>(status)); }
std::string_view to_string(Bandwidth::Source source) { return sources.at(static_cast<std::size_t>(source)); }
std::string_view to_string(NvLink::End end) { return ends.at(static_cast<std::size_t>(end)); }
std::string_view to_string(RouteKind kind) { return route_kinds.at(static_cast<std::size_t>(kind)); }
std::string_view to_string(Switch::Kind kind) { return switch_kinds.at(static_cast<std::size_t>(kind)); }

std::string to_string(const Link& link) {
  return link.nvlinks > 0 ? fmt::format("NV{}", link.nvlinks) : std::string(to_string(link.link_class));
}

LinkClass parse_link_class(std::string_view name) {
  if (topology::same_letters(name, "SOC")) return LinkClass::sys;
  for (std::size_t i = 0; i < link_classes.size(); ++i) {
    if (topology::same_letters(name, link_classes[i])) return static_cast<LinkClass>(i);
  }
  throw std::invalid_argument(
      fmt::format("there is no link class '{}'; there are NVLink, NVSwitch, PIX, PXB, PHB, NODE and SYS",
                  os::printable(name)));
}

}  // namespace peerlane
