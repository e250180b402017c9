#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "bench/report.hpp"

namespace peerlane::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Raised when a field goes or changes its meaning.
constexpr int format_version = 1;

const char* name_of(Testbed::Arrangement arrangement) {
  if (arrangement == Testbed::Arrangement::one_process) return "one process";
  return arrangement == Testbed::Arrangement::joined ? "joined" : "two processes";
}

Json describe(const Machine& machine, const Place& place) {
  return {{"device", to_string(place.device)},
          {"memory", to_string(place.memory)},
          {"cpu", machine.cpu},
          {"cores", machine.cores},
          {"gpu", place.device.is_cuda() ? Json(machine.gpu) : Json()},
          {"kernel", machine.kernel}};
}

Json describe(const Route& route) {
  return {{"method", route.method}, {"fallback", route.fallback}, {"reasons", route.reasons}};
}

Json describe(const Samples& samples) {
  Json all = Json::array();
  for (const Seconds time : samples.times) all.push_back(time.count());
  return {{"median", samples.median().count()}, {"spread", samples.spread()}, {"samples", all}};
}

Json describe_ceiling(const CopyResult& result) {
  if (!result.has_ceiling()) return nullptr;
  return {{"name", result.ceiling_name},
          {"gb_per_s", result.gigabytes_a_second(result.ceiling)},
          {"seconds", describe(result.ceiling)}};
}

Json describe(const RailUse& use) {
  Json rails = Json::array();
  for (const RailTally& rail : use.rails) {
    rails.push_back({{"lane", to_string(rail.lane)},
                     {"near", rail.near},
                     {"far", rail.far},
                     {"bytes", rail.bytes},
                     {"share", use.share_of(rail)},
                     {"failures", rail.failures},
                     {"trouble", rail.trouble.empty() ? Json() : Json(rail.trouble)}});
  }
  return rails;
}

class JsonReport final : public Report {
 public:
  explicit JsonReport(const Testbed& testbed)
      : root_{{"version", format_version},
              {"peerlane", version()},
              {"arrangement", name_of(testbed.arrangement)},
              {"busy_owner", testbed.busy_owner},
              {"hardware",
               {{"near", describe(testbed.near_machine, testbed.near)},
                {"far", describe(testbed.far_machine, testbed.far)}}},
              {"results", Json::array()},
              {"setup", nullptr},
              {"notes", Json::array()}} {}

  void add(const CopyResult& result) override {
    const std::optional<double> work_requests = result.rail_use.work_requests_a_mib();
    root_["results"].push_back({{"workload", result.workload.name},
                                {"shrink", result.workload.shrink},
                                {"op", to_string(result.op)},
                                {"bytes", result.workload.nbytes()},
                                {"runs", result.workload.runs()},
                                {"lane", to_string(result.route.lane)},
                                {"route", describe(result.route)},
                                {"threads", result.threads},
                                {"gb_per_s", result.gigabytes_a_second(result.warm)},
                                {"share", result.has_ceiling() ? Json(result.share()) : Json()},
                                {"seconds", describe(result.warm)},
                                {"cold_seconds", result.cold.count()},
                                {"open_seconds", result.open.count()},
                                {"ceiling", describe_ceiling(result)},
                                {"rails", describe(result.rail_use)},
                                {"work_requests_per_mib", work_requests ? Json(*work_requests) : Json()}});
  }

  void add(const SetupResult& result) override {
    root_["setup"] = {{"shrink", result.workload.shrink},
                      {"lane", to_string(result.route.lane)},
                      {"route", describe(result.route)},
                      {"open_seconds", describe(result.open)},
                      {"first_transfer_seconds", describe(result.first_transfer)}};
  }

  void note(const std::string& text) override { root_["notes"].push_back(text); }

  void finish() override { fmt::print("{}\n", root_.dump(2)); }

 private:
  Json root_;
};

}  // namespace

std::unique_ptr<Report> make_json_report(const Testbed& testbed) {
  return std::make_unique<JsonReport>(testbed);
}

}  // namespace peerlane::cli
