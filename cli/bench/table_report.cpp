#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <vector>

#include "bench/report.hpp"
#include "route_words.hpp"
#include "terminal.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

constexpr const char* copy_columns = "{:<12} {:<3} {:>8}  {:<8} {:>8} {:>7} {:>8} {:>8} {:>8} {:>6}";
constexpr const char* setup_columns = "{:<25}  {:<8} {:>8} {:>7} {:>8}";

std::string bold(const std::string& text) { return styled(text, Style::bold); }

void print(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

std::string describe(const Machine& machine, const Place& place) {
  const std::string hardware =
      place.device.is_cuda() ? machine.gpu : fmt::format("{}, {} cores", machine.cpu, machine.cores);
  const std::string memory =
      place.memory == Memory::allocate ? "memory from allocate" : to_string(place.memory) + " memory";
  return fmt::format("{} ({}), {}", to_string(place.device), hardware, memory);
}

const char* describe(Testbed::Arrangement arrangement) {
  if (arrangement == Testbed::Arrangement::one_process) return "two contexts of one process";
  return arrangement == Testbed::Arrangement::joined ? "this process and the one it joined"
                                                     : "two processes of one machine";
}

std::string spread_of(const Samples& samples) {
  return samples.times.size() < 2 ? "-" : fmt::format("±{:.1f}%", 100 * samples.spread());
}

void print_rails(const RailUse& use) {
  for (const RailTally& rail : use.rails) {
    std::string line = fmt::format("  {} rail {} to {}: {:.0f}% of the bytes", to_string(rail.lane),
                                   rail.near, rail.far, 100 * use.share_of(rail));
    if (rail.failures > 0) line += fmt::format("; chunks sent again: {}", rail.failures);
    if (!rail.trouble.empty()) line += fmt::format("; out of use: {}", rail.trouble);
    print(line);
  }
  if (const std::optional<double> work_requests = use.work_requests_a_mib())
    print(fmt::format("  {} work requests for each MiB, on both sides together",
                      format_number(*work_requests)));
}

class TableReport final : public Report {
 public:
  explicit TableReport(const Testbed& testbed) {
    print(bold(fmt::format("peerlane {}, between {}", version(), describe(testbed.arrangement))));
    print("near     " + describe(testbed.near_machine, testbed.near));
    print("far      " + describe(testbed.far_machine, testbed.far) +
          (testbed.busy_owner ? ", kept busy" : ""));
  }

  void add(const CopyResult& result) override {
    heading(fmt::format(copy_columns, "workload", "op", "size", "lane", "GB/s", "spread", "median", "cold",
                        "ceiling", "share"));
    print(fmt::format(copy_columns, label(result.workload), to_string(result.op),
                      format_bytes(result.workload.nbytes()), to_string(result.route.lane),
                      format_number(result.gigabytes_a_second(result.warm)), spread_of(result.warm),
                      format_time(result.warm.median()), format_time(result.cold),
                      result.has_ceiling() ? format_number(result.gigabytes_a_second(result.ceiling)) : "-",
                      result.has_ceiling() ? fmt::format("{:.0f}%", 100 * result.share()) : "-"));
    print_rails(result.rail_use);
    footnote("ceiling", result.has_ceiling() ? result.ceiling_name : "none is measured for rdma");
    explain(result.route);
  }

  void add(const SetupResult& result) override {
    heading(fmt::format(setup_columns, label(result.workload), "lane", "median", "spread", "first"));
    const auto row = [&](const char* what, const Samples& samples) {
      print(fmt::format(setup_columns, what, to_string(result.route.lane), format_time(samples.median()),
                        spread_of(samples), format_time(samples.times.front())));
    };
    row("open, of a new token", result.open);
    row("open + kv-short, new peer", result.first_transfer);
    explain(result.route);
  }

  void note(const std::string& text) override { footnote("note", text); }

  void finish() override {
    print("");
    std::ranges::sort(footnotes_);
    for (const std::string& line : footnotes_) print(line);
    if (!heading_.empty()) print("The bytes were verified.");
  }

 private:
  static std::string label(const Workload& workload) {
    return workload.name + (workload.shrink > 1 ? "*" : "");
  }

  void heading(const std::string& columns) {
    if (columns != heading_) print(fmt::format("\n{}", bold(columns)));
    heading_ = columns;
  }

  void explain(const Route& route) {
    std::string text = method_alone(route);
    if (route.fallback) text += fmt::format(", as a fallback: {}", fmt::join(route.reasons, "; "));
    footnote("route", text);
  }

  void footnote(const char* topic, const std::string& text) {
    std::string line = fmt::format("{:<8} {}", topic, text);
    if (std::ranges::find(footnotes_, line) == footnotes_.end()) footnotes_.push_back(std::move(line));
  }

  std::string heading_;
  std::vector<std::string> footnotes_;
};

}  // namespace

std::unique_ptr<Report> make_table_report(const Testbed& testbed) {
  return std::make_unique<TableReport>(testbed);
}

}  // namespace peerlane::cli
