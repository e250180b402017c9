#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "latency/latency.hpp"
#include "peerlane/context.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Raised when a field goes or changes its meaning.
constexpr int format_version = 1;
constexpr auto columns = "{:<20}{:<10}{:>10}{:>9}{:>10}{:>8}\n";

double ratio_of(const LatencyFigure& figure) { return figure.peerlane.median() / figure.bare->median(); }

void print_row(const std::string& name, const char* means, const Samples& samples, const std::string& ratio) {
  fmt::print(columns, name, means, format_time(samples.median()),
             fmt::format("±{:.1f}%", 100 * samples.spread()), format_time(samples.quantile(0.99)), ratio);
}

Json describe(const Samples& samples) {
  return {{"median", samples.median().count()},
          {"spread", samples.spread()},
          {"p99", samples.quantile(0.99).count()},
          {"count", samples.times.size()}};
}

}  // namespace

void print_table(const LatencyResult& result) {
  fmt::print("peerlane {}, {} between {}\n{}\n{}\n\n", version(), format_bytes(result.bytes),
             result.arrangement, result.hardware, to_string(result.route));
  fmt::print(columns, "one way", "", "median", "spread", "p99", "ratio");
  for (const LatencyFigure& figure : result.figures) {
    print_row(figure.name, "peerlane", figure.peerlane,
              figure.bare ? fmt::format("{:.2f}×", ratio_of(figure)) : "-");
    if (figure.bare) print_row("", "bare", *figure.bare, "-");
  }
  fmt::print("\nThe bytes were verified.\n");
}

void print_json(const LatencyResult& result) {
  Json figures = Json::array();
  for (const LatencyFigure& figure : result.figures) {
    figures.push_back({{"name", figure.name},
                       {"seconds", describe(figure.peerlane)},
                       {"bare_seconds", figure.bare ? describe(*figure.bare) : Json()},
                       {"ratio", figure.bare ? Json(ratio_of(figure)) : Json()}});
  }
  const Json root{
      {"version", format_version},     {"peerlane", version()}, {"arrangement", result.arrangement},
      {"hardware", result.hardware},   {"bytes", result.bytes}, {"lane", to_string(result.route.lane)},
      {"method", result.route.method}, {"figures", figures}};
  fmt::print("{}\n", root.dump(2));
}

}  // namespace peerlane::cli
