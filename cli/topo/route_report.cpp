#include <fmt/core.h>

#include "json.hpp"
#include "os/log.hpp"
#include "terminal.hpp"
#include "topo/topo.hpp"
#include "topo/words.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Raised when a field goes or changes its meaning.
constexpr int format_version = 1;

GpuRoute find_route(const Topology& topology, const RouteQuery& query) {
  return topology.route(query.src, query.dst, query.nbytes, query.routing, query.run_bytes);
}

void print_line(std::string_view topic, std::string_view text) {
  constexpr std::size_t indent = 11;
  fmt::print("{:<{}}{}\n", topic, indent, wrapped(os::printable(text), indent));
}

}  // namespace

void print_route(const Topology& topology, const RouteQuery& query) {
  const GpuRoute route = find_route(topology, query);
  fmt::print("{}\n",
             styled(fmt::format("{}: {}", to_string(route.kind), os::printable(joined(route.hops, " -> "))),
                    Style::bold));
  print_line("method", route.method);
  print_line("moved by", route.engine == GpuRoute::Engine::kernel ? "a kernel" : "the copy engine");
  if (const auto& bandwidth = route.bandwidth) {
    print_line("bandwidth",
               joined({fmt::format("{} GB/s, {}", describe(bandwidth), to_string(bandwidth->source)),
                       bandwidth->basis},
                      ": "));
  } else {
    print_line("bandwidth", "unknown");
  }
  if (route.seconds)
    fmt::print("time       ~{} for {}\n", format_time(Seconds(*route.seconds)), format_bytes(query.nbytes));
  for (const std::string& reason : route.reasons)
    print_line(&reason == route.reasons.data() ? "reasons" : "", reason);
}

void print_route_json(const Topology& topology, const RouteQuery& query) {
  const GpuRoute route = find_route(topology, query);
  Json steps = Json::array();
  for (const auto& [src, dst, link, mover] : route.steps)
    steps.push_back({{"src", src}, {"dst", dst}, {"link", link}, {"mover", mover}});
  const std::optional<Bandwidth>& bandwidth = route.bandwidth;
  const Json report{{"version", format_version},
                    {"peerlane", version()},
                    {"src", topology.device(query.src).id},
                    {"dst", topology.device(query.dst).id},
                    {"bytes", query.nbytes},
                    {"kind", to_string(route.kind)},
                    {"hops", route.hops},
                    {"steps", steps},
                    {"engine", to_string(route.engine)},
                    {"method", route.method},
                    {"gb_per_s", bandwidth ? Json(bandwidth->gb_per_s) : Json()},
                    {"estimate", bandwidth ? Json(bandwidth->source != Bandwidth::Source::measured) : Json()},
                    {"basis", bandwidth ? Json(bandwidth->basis) : Json()},
                    {"seconds", route.seconds},
                    {"reasons", route.reasons}};
  fmt::print("{}\n", to_text(report, 2));
}

}  // namespace peerlane::cli
