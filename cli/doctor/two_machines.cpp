#include <fmt/core.h>

#include <algorithm>

#include "doctor/examination.hpp"
#include "doctor/verdicts.hpp"
#include "peerlane/error.hpp"
#include "route_words.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

/// Enough to be spread over several rails.
constexpr std::uint64_t trial_bytes = 16 * mib;

constexpr const char* cure_for_no_answer =
    "start 'peerlane doctor --listen' anew and give the address that it prints; let the firewall pass its "
    "ports: unlike the library, this check needs several; give --encrypt to both sides or to neither";

const char* cure_for(Lane lane) {
  if (lane == Lane::rdma) {
    return "see that the ports are on one fabric, as with ibv_rc_pingpong; on RoCE, that their addresses "
           "reach each other and their MTUs agree, or set PEERLANE_GID_INDEX; run 'peerlane doctor' on "
           "both machines";
  }
  return "let the firewall pass TCP to the listener's other ports too, and see that the interfaces reach "
         "each other and their MTUs agree; or give --listen only those that do";
}

class Visit {
 public:
  Visit(const std::string& address, Seconds patience, Progress& progress)
      : worker_(patience, address), progress_(progress) {}

  Findings run() {
    if (!meet()) return findings_;
    try_lane(Lane::tcp);
    if (const std::string obstacle = against_rdma(); obstacle.empty()) {
      try_lane(Lane::rdma);
    } else {
      findings_.push_back({"rdma", "", Status::skipped, obstacle});
    }
    return findings_;
  }

 private:
  bool meet() {
    progress_.task("reaching the other machine");
    try {
      near_ = worker_.survey();
      far_ = worker_.survey_far_side();
    } catch (const Error& error) {
      findings_.push_back({"connection", "", Status::failed, error.what(), cure_for_no_answer});
      return false;
    }
    findings_.push_back(
        {"connection", "", Status::ok, near_.network.encrypts ? "it answers, over TLS" : "it answers"});
    add_unusable_ports("here", near_.network);
    add_unusable_ports("there", far_.network);
    return true;
  }

  void add_unusable_ports(const char* where, const Network& network) {
    if (network.ports.empty()) return;
    for (Finding& finding : check_rdma_ports(System(), network)) {
      finding.subject = fmt::format("{} {}", finding.subject, where);
      if (finding.status == Status::warning) findings_.push_back(std::move(finding));
    }
  }

  std::string against_rdma() const {
    if (near_.network.encrypts) return "encryption rules it out";
    if (!near_.network.has_rdma()) return fmt::format("here, {}", near_.network.against_rdma);
    if (!far_.network.has_rdma()) return fmt::format("there, {}", far_.network.against_rdma);
    return "";
  }

  void try_lane(Lane lane) {
    progress_.task(fmt::format("trying {}", to_string(lane)));
    const std::optional<CopyRoutes> routes = try_memory(lane, "host", {}, {});
    if (!routes) return;
    if (!near_.gpus.empty() && far_.device.is_cuda())
      try_memory(lane, near_.gpus.front().id, {Device::cuda(near_.gpus.front().index)}, {far_.device});
    add_rails(lane, routes->rails);
  }

  std::optional<CopyRoutes> try_memory(Lane lane, const std::string& subject, Place near, Place far) {
    const std::string check(to_string(lane));
    if (worker_.has_lost_far_side()) {
      findings_.push_back({check, subject, Status::unknown, "the listener ended with an earlier trial"});
      return std::nullopt;
    }
    progress_.step(subject);
    try {
      CopyRoutes routes = worker_.copy({.near = near, .far = far, .lane = lane, .nbytes = trial_bytes});
      findings_.push_back(
          {check, subject, Status::ok, fmt::format("both ways: {}", method_alone(routes.get))});
      note_fallback(findings_.back(), routes, "run 'peerlane doctor' on both machines");
      return routes;
    } catch (const Error& error) {
      findings_.push_back(failure(check, subject, error.what(), cure_for(lane)));
      return std::nullopt;
    }
  }

  void add_rails(Lane lane, RailTallies rails) {
    std::erase_if(rails, [&](const RailTally& rail) { return rail.lane != lane; });
    for (const RailTally& rail : rails) findings_.push_back(judge(rail));
    const auto note_if_untried = [&](const std::string& name) {
      if (std::ranges::count(rails, name, &RailTally::far) > 0) return;
      findings_.push_back({"rail", fmt::format("{} to {}", to_string(lane), name), Status::skipped,
                           "not used: it is a spare, is not listened on, or had not answered by the end"});
    };
    for (const RdmaPort& port : far_.network.ports) {
      if (lane == Lane::rdma && port.obstacle.empty()) note_if_untried(port.name);
    }
    for (const NetworkInterface& each : far_.network.interfaces) {
      if (lane == Lane::tcp && each.kind == "network") note_if_untried(each.name);
    }
  }

  static Finding judge(const RailTally& rail) {
    const std::string subject = fmt::format("{} {} to {}", to_string(rail.lane), rail.near, rail.far);
    if (!rail.trouble.empty()) return {"rail", subject, Status::warning, rail.trouble, cure_for(rail.lane)};
    if (rail.failures > 0) {
      return {"rail", subject, Status::warning,
              fmt::format("chunks that broke off on it, and were sent again: {}", rail.failures),
              cure_for(rail.lane)};
    }
    return {"rail", subject, Status::ok,
            rail.bytes == 0 ? "it is connected, and carried nothing"
                            : fmt::format("it carried {}", format_bytes(rail.bytes))};
  }

  Worker worker_;
  Progress& progress_;
  Survey near_;
  FarSurvey far_;
  Findings findings_;
};

}  // namespace

Findings examine_with(const std::string& address, Seconds patience, Progress& progress) {
  return Visit(address, patience, progress).run();
}

}  // namespace peerlane::cli
