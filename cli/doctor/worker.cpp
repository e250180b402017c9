#include "doctor/worker.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <iostream>
#include <random>

#include "bench/local_side.hpp"
#include "bench/remote_side.hpp"
#include "bench/second_process.hpp"
#include "cuda/gpu.hpp"
#include "json.hpp"
#include "peerlane/error.hpp"
#include "peerlane/topology.hpp"
#include "units.hpp"

using nlohmann::json;

namespace peerlane {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Route, lane, method, fallback, reasons)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PeerTrial, outcome, detail)

namespace cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(UsableGpu, index, id, gpudirect_rdma, dma_buf)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Survey, topology, gpus, why_no_gpu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CopyTrial, near, far, lane, one_process)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CopyRoutes, get, put)

namespace {

constexpr std::uint64_t trial_bytes = 2 * mib;

std::optional<bool> has(int gpu, int attribute) {
  int device = 0;
  int value = 0;
  const bool known = cuda::driver().cuDeviceGet(&device, gpu) == cuda::success &&
                     cuda::driver().cuDeviceGetAttribute(&value, attribute, device) == cuda::success;
  return known ? std::optional(value != 0) : std::nullopt;
}

Survey survey_machine() {
  constexpr int gpudirect_rdma_supported = 116;
  constexpr int dma_buf_supported = 124;
  const Topology topology = Topology::discover();
  Survey survey{topology.to_json(), {}, {}};
  try {
    cuda::require_gpu(0);
  } catch (const Error& error) {
    survey.why_no_gpu = error.what();
    return survey;
  }
  for (int index = 0; index < gpu_count(); ++index) {
    const std::string name = to_string(Device::cuda(index));
    const auto* gpu = topology.find_gpu(name);
    survey.gpus.push_back({index, gpu != nullptr ? gpu->id : name, has(index, gpudirect_rdma_supported),
                           has(index, dma_buf_supported)});
  }
  return survey;
}

CopyRoutes copy_both_ways(const CopyTrial& trial, Side& far) {
  std::random_device seeds;
  const std::uint64_t far_seed = seeds();
  const std::uint64_t near_seed = seeds();
  const Workload workload{.name = "contiguous", .size = trial_bytes};
  CopyRoutes routes;
  far.prepare({workload, Role::source, trial.far, trial.lane, {}, far_seed});
  {
    LocalSide near;
    near.prepare({workload, Role::destination, trial.near, trial.lane, {}, seeds()});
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
  SecondProcess far{{"bench", "--listen", "local", "--quiet"}};
  SecondProcess near{{"doctor", "--worker"}};
};

Worker::Worker(Seconds patience) : patience_(patience) {}

Worker::~Worker() { abandon_processes(); }

Survey Worker::survey() { return call<Survey>("survey", nullptr); }

CopyRoutes Worker::copy(const CopyTrial& trial) { return call<CopyRoutes>("copy", trial); }

PeerTrial Worker::try_peer_access(int gpu, int peer) {
  auto trial = call<PeerTrial>("try_peer_access", std::pair(gpu, peer));
  // The copy that stalled is still on the GPU.
  if (trial.outcome == PeerTrial::Outcome::stalled) abandon_processes();
  return trial;
}

template <class Result, class Argument>
Result Worker::call(const char* method, const Argument& argument) {
  try {
    if (!processes_) {
      processes_ = std::make_unique<Processes>();
      processes_->near.write_line(processes_->far.read_address(patience_));
    }
    processes_->near.write_line(to_text(json{{"method", method}, {"argument", argument}}));
    const std::optional<std::string> line = processes_->near.read_line(patience_);
    if (!line) throw Error("the process that tried it crashed");
    const json reply = json::parse(*line);
    if (reply.contains("error")) throw Error(reply["error"].get<std::string>());
    return reply.at("result").get<Result>();
  } catch (const Timeout&) {
    abandon_processes();
    throw Timeout(fmt::format("it did not finish within {} s", patience_.count()));
  } catch (const std::exception& error) {
    abandon_processes();
    throw Error(error.what());
  }
}

void Worker::abandon_processes() {
  if (!processes_) return;
  processes_->far.kill();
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
