#include "doctor/worker.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <iostream>
#include <random>

#include "api/options.hpp"
#include "bench/local_side.hpp"
#include "bench/remote_side.hpp"
#include "bench/second_process.hpp"
#include "cuda/gpu.hpp"
#include "json.hpp"
#include "peerlane/error.hpp"
#include "peerlane/topology.hpp"
#include "probe/gpudirect.hpp"

using nlohmann::json;

namespace peerlane {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Route, lane, method, fallback, reasons)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PeerTrial, outcome, detail)

namespace cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(UsableGpu, index, id)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Survey, topology, gpus, why_no_gpu, network)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FarSurvey, device, network)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CopyTrial, near, far, lane, one_process, encrypt, nbytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CopyRoutes, get, put, rails)

namespace {

Survey survey_machine() {
  const Topology topology = Topology::discover();
  Survey survey{topology.to_json(), {}, {}, discover_network()};
  try {
    cuda::require_gpu(0);
  } catch (const Error& error) {
    survey.why_no_gpu = error.what();
    return survey;
  }
  for (int index = 0; index < gpu_count(); ++index) {
    const std::string name = to_string(Device::cuda(index));
    const auto* gpu = topology.find_gpu(name);
    survey.gpus.push_back({index, gpu != nullptr ? gpu->id : name});
  }
  return survey;
}

std::string against_gpudirect(int gpu, const std::string& port) {
  const Options options = detail::resolve({});
  return probe::against_gpudirect(gpu, verbs::find_port(port, verbs::wishes_of(options))).cause;
}

CopyRoutes copy_both_ways(const CopyTrial& trial, Side& far) {
  std::random_device seeds;
  const std::uint64_t far_seed = seeds();
  const std::uint64_t near_seed = seeds();
  const Workload workload{.name = "contiguous", .size = trial.nbytes};
  CopyRoutes routes;
  far.prepare({workload, Role::source, trial.far, trial.lane, {}, far_seed, trial.encrypt});
  {
    LocalSide near;
    near.prepare({workload, Role::destination, trial.near, trial.lane, {}, seeds(), trial.encrypt});
    const View here = near.registered();
    const View there = near.context().open(far.share({}));
    const auto copy = [&](const View& dst, const View& src) {
      const Transfer transfer = near.context().copy(dst, src);
      transfer.wait();
      return transfer.route();
    };
    routes.get = copy(here, there);
    near.verify({.source_seed = far_seed});
    near.fill(near_seed);
    routes.put = copy(there, here);
    far.verify({.source_seed = near_seed});
    routes.rails = near.rails();
  }
  far.release();
  return routes;
}

class Server {
 public:
  explicit Server(std::string far_address) : far_address_(std::move(far_address)) {}

  json answer(const json& request) {
    try {
      return {{"result", dispatch(request.at("method"), request.at("argument"))}};
    } catch (const std::exception& error) {
      return {{"error", error.what()}};
    }
  }

 private:
  Side& far() {
    if (!far_) far_ = connect_to_side(far_address_);
    return *far_;
  }

  json dispatch(const std::string& method, const json& argument) {
    if (method == "survey") return survey_machine();
    if (method == "survey_far_side") return FarSurvey{far().describe({}).device, far().describe_network()};
    if (method == "try_gpudirect") return against_gpudirect(argument.at(0), argument.at(1));
    if (method == "try_peer_access") return try_peer_access(argument.at(0), argument.at(1));
    const CopyTrial trial = argument;
    LocalSide second_context;
    return copy_both_ways(trial, trial.one_process ? second_context : far());
  }

  std::string far_address_;
  std::unique_ptr<Side> far_;
};

}  // namespace

/// They are siblings, as the ranks of a job are: a parent may do more to its child.
struct Worker::Processes {
  std::unique_ptr<SecondProcess> far;
  SecondProcess near{{"doctor", "--worker"}};
};

Worker::Worker(Seconds patience, std::optional<std::string> far_address)
    : patience_(patience), far_address_(std::move(far_address)) {}

Worker::~Worker() {
  // Left to end by itself, the near process takes its leave of a listener.
  if (!far_address_) abandon_processes();
}

Survey Worker::survey() { return call<Survey>("survey", nullptr); }

FarSurvey Worker::survey_far_side() { return call<FarSurvey>("survey_far_side", nullptr); }

std::string Worker::try_gpudirect(int gpu, const std::string& port) {
  return call<std::string>("try_gpudirect", json::array({gpu, port}));
}

CopyRoutes Worker::copy(const CopyTrial& trial) { return call<CopyRoutes>("copy", trial); }

PeerTrial Worker::try_peer_access(int gpu, int peer) {
  auto trial = call<PeerTrial>("try_peer_access", std::pair(gpu, peer));
  // The copy that stalled is still on the GPU.
  if (trial.outcome == PeerTrial::Outcome::stalled) abandon_processes();
  return trial;
}

template <class Result, class Argument>
Result Worker::call(const char* method, const Argument& argument) {
  bool has_answered = false;
  try {
    if (!processes_) start_processes();
    processes_->near.write_line(to_text(json{{"method", method}, {"argument", argument}}));
    const std::optional<std::string> line = processes_->near.read_line(patience_);
    if (!line) throw Error("the process that tried it crashed");
    const json reply = json::parse(*line);
    has_answered = true;
    if (reply.contains("error")) throw Error(reply["error"].get<std::string>());
    return reply.at("result").get<Result>();
  } catch (const Timeout&) {
    abandon_processes();
    throw Timeout(fmt::format("it did not finish within {} s", patience_.count()));
  } catch (const std::exception& error) {
    if (!far_address_ || !has_answered) abandon_processes();
    throw Error(error.what());
  }
}

void Worker::start_processes() {
  processes_ = std::make_unique<Processes>();
  if (far_address_) return processes_->near.write_line(*far_address_);
  processes_->far = std::make_unique<SecondProcess>(std::vector{"bench", "--listen", "local", "--quiet"});
  processes_->near.write_line(processes_->far->read_address(patience_));
}

void Worker::abandon_processes() {
  if (!processes_) return;
  has_abandoned_ = true;
  if (processes_->far) processes_->far->kill();
  processes_->near.kill();
  processes_.reset();
}

void serve_as_worker() {
  std::string line;
  std::getline(std::cin, line);
  Server server(line);
  while (std::getline(std::cin, line)) {
    fmt::print("{}\n", to_text(server.answer(json::parse(line))));
    std::fflush(stdout);
  }
}

}  // namespace cli
}  // namespace peerlane
