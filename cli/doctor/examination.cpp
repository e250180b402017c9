#include "doctor/examination.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "doctor/verdicts.hpp"
#include "peerlane/error.hpp"
#include "peerlane/topology.hpp"
#include "route_words.hpp"

namespace peerlane::cli {
namespace {

constexpr const char* check_the_gpu = "look for Xid lines in dmesg, and reset the GPU or reboot";
constexpr const char* check_the_path =
    "turn ACS off and boot with iommu=pt, or in a virtual machine have the host's owner do so; until then "
    "keep other libraries off peer access, as with NCCL_P2P_DISABLE=1";

const char* cure_for(Lane lane) {
  switch (lane) {
    case Lane::local:
      return "see that there is free memory, and that the PEERLANE_ variables suit this machine";
    case Lane::cuda_ipc:
      return "CUDA IPC needs the default compute mode, and WSL or a sandbox may lack it; share memory from "
             "allocate if that works, or else leave cuda_ipc out of PEERLANE_LANES";
    case Lane::shm:
      return "allow memfd_create and Unix sockets in the sandbox's profile, and raise 'ulimit -n'";
    case Lane::rdma:
      return "see the checks rdma_port, gpudirect and memlock, and whether ibv_rc_pingpong works; on RoCE "
             "try another PEERLANE_GID_INDEX; or leave rdma out of PEERLANE_LANES";
    case Lane::tcp:
      return "bring the loopback interface up, let the firewall pass its traffic, and raise 'ulimit -n'";
  }
  return "";
}

/// "direct", "relay" or "staged": how the method of a route between two GPUs begins.
std::string_view kind_of(const Route& route) {
  return std::string_view(route.method).substr(0, route.method.find_first_of(" ,:"));
}

Place on(const UsableGpu& gpu, Memory memory = Memory::ordinary) { return {Device::cuda(gpu.index), memory}; }

class Examination {
 public:
  Examination(Seconds patience, Progress& progress) : worker_(patience), progress_(progress) {}

  Findings run() {
    survey();
    try_host_lanes();
    try_gpu_lanes();
    try_rdma();
    try_pairs();
    const System system;
    try_gpudirect(system);
    const Devices devices{topology_.gpus(), topology_.nics()};
    for (const Findings& found :
         {check_rdma_ports(system, network_), check_interfaces(network_), check_nvlinks(devices.gpus),
          check_pcie_links(system, devices), check_acs(system, devices), check_iommu(system, devices),
          check_memlock(system, network_.has_rdma()), check_descriptors(system),
          check_ptrace(system, read_a_sibling_)}) {
      findings_.insert(findings_.end(), found.begin(), found.end());
    }
    return findings_;
  }

 private:
  void survey() {
    progress_.task("reading the machine");
    try {
      const Survey survey = worker_.survey();
      topology_ = Topology::parse(survey.topology);
      gpus_ = survey.gpus;
      network_ = survey.network;
      describe_gpus(survey.why_no_gpu);
      if (topology_.gpus().empty()) return;
      for (const std::string& note : topology_.notes())
        findings_.push_back({"topology", "", Status::unknown, note});
    } catch (const Error& error) {
      findings_.push_back({"driver", "", Status::failed,
                           fmt::format("reading the machine failed: {}", error.what()),
                           "see whether nvidia-smi answers; if not, look in dmesg, and reboot"});
    }
  }

  void describe_gpus(const std::string& why_no_gpu) {
    if (topology_.gpus().empty() && gpus_.empty())
      findings_.push_back({"driver", "", Status::skipped, why_no_gpu});
    for (const auto& gpu : topology_.gpus()) {
      if (std::ranges::count(gpus_, gpu.id, &UsableGpu::id) > 0) {
        findings_.push_back({"driver", gpu.id, Status::ok, gpu.name.empty() ? "usable" : gpu.name});
      } else if (gpus_.empty()) {
        findings_.push_back(
            {"driver", gpu.id, Status::warning, "it cannot be used: " + why_no_gpu,
             "install or reload the NVIDIA driver, check CUDA_VISIBLE_DEVICES, start a container "
             "with --gpus, and on an NVSwitch node start nvidia-fabricmanager"});
      } else {
        findings_.push_back(
            {"driver", gpu.id, Status::skipped, "hidden from this process, and so not tried"});
      }
    }
  }

  std::optional<CopyRoutes> try_lane(const std::string& subject, const char* what, const CopyTrial& trial) {
    const std::string lane(to_string(*trial.lane));
    const char* cure =
        trial.lane == Lane::local && trial.near.device.is_cuda() ? check_the_gpu : cure_for(*trial.lane);
    progress_.step(fmt::format("{}, {}", lane, subject));
    try {
      CopyRoutes routes = worker_.copy(trial);
      findings_.push_back({lane, subject, Status::ok, fmt::format("{}: {}", what, method_alone(routes.get))});
      note_fallback(findings_.back(), routes, cure);
      return routes;
    } catch (const Error& error) {
      findings_.push_back(failure(lane, subject, fmt::format("{}: {}", what, error.what()), cure));
      return std::nullopt;
    }
  }

  void try_host_lanes() {
    progress_.task("trying the lanes");
    const Place ordinary;
    const Place made_for_sharing{Device::cpu(), Memory::allocate};
    try_lane("host", "ordinary memory", {ordinary, ordinary, Lane::local, true});
    try_lane("host", "memory from allocate", {ordinary, made_for_sharing, Lane::shm});
    if (const auto routes = try_lane("host", "ordinary memory", {ordinary, ordinary, Lane::shm}))
      read_a_sibling_ = std::ranges::none_of(
          routes->get.reasons, [](const std::string& reason) { return mentions(reason, "ptrace"); });
    try_lane("host", "on loopback", {ordinary, ordinary, Lane::tcp});
    try_tls();
  }

  void try_tls() {
    progress_.step("tls");
    try {
      const CopyRoutes routes = worker_.copy({.near = {}, .far = {}, .lane = Lane::tcp, .encrypt = true});
      findings_.push_back({"tls", "host", Status::ok, fmt::format("on loopback: {}", routes.get.method)});
    } catch (const Error& error) {
      findings_.push_back(failure("tls", "host", error.what(),
                                  "see the check tcp, and that OpenSSL's configuration (OPENSSL_CONF) allows "
                                  "TLS 1.3 with a pre-shared key"));
    }
  }

  void try_rdma() {
    if (!network_.has_rdma())
      return findings_.push_back({"rdma", "", Status::skipped, network_.against_rdma});
    const auto try_on = [&](const std::string& subject, const Place& place) {
      return try_lane(subject, "between two processes",
                      {.near = place, .far = place, .lane = Lane::rdma, .encrypt = false});
    };
    if (try_on("host", {}) && !working_.empty()) try_on(working_.front().id, on(working_.front()));
  }

  void try_gpudirect(const System& system) {
    if (working_.empty() || !network_.has_rdma()) {
      return findings_.push_back(
          {"gpudirect", "", Status::skipped,
           working_.empty() ? "there is no usable GPU" : "there is no usable RDMA port"});
    }
    progress_.task("trying GPUDirect");
    for (const UsableGpu& gpu : working_) {
      for (const RdmaPort& port : network_.ports) {
        if (!port.obstacle.empty()) continue;
        const std::string subject = fmt::format("{}-{}", gpu.id, port.name);
        progress_.step(subject);
        try {
          findings_.push_back(judge_gpudirect(system, subject, worker_.try_gpudirect(gpu.index, port.name)));
        } catch (const Error& error) {
          findings_.push_back(failure("gpudirect", subject, error.what(), check_the_gpu));
        }
      }
    }
  }

  void try_gpu_lanes() {
    for (const UsableGpu& gpu : gpus_) {
      if (try_lane(gpu.id, "to and from the host", {on(gpu), Place{}, Lane::local, true}))
        working_.push_back(gpu);
    }
    if (working_.empty())
      return findings_.push_back({"cuda_ipc", "", Status::skipped, "there is no usable GPU"});
    for (const UsableGpu& gpu : working_)
      try_lane(gpu.id, "ordinary memory", {on(gpu), on(gpu), Lane::cuda_ipc});

    // These depend on the driver and the system, and so one GPU speaks for all.
    const UsableGpu& gpu = working_.front();
    try_lane(gpu.id, "memory from allocate", {on(gpu), on(gpu, Memory::allocate), Lane::cuda_ipc});
    try_lane(gpu.id, "ordinary memory", {on(gpu), on(gpu), Lane::shm});
    try_lane(gpu.id, "on loopback", {on(gpu), on(gpu), Lane::tcp});
  }

  void try_pairs() {
    if (working_.size() < 2)
      return findings_.push_back({"pair", "", Status::skipped, "there are not two usable GPUs"});
    progress_.task("trying the pairs of GPUs");
    for (auto a = working_.begin(); a != working_.end(); ++a) {
      for (auto b = std::next(a); b != working_.end(); ++b) {
        const std::string subject = a->id + "-" + b->id;
        progress_.step(subject);
        try {
          findings_.push_back(try_pair(subject, *a, *b));
        } catch (const Error& error) {
          findings_.push_back(failure("pair", subject, error.what(), check_the_path));
        }
      }
    }
  }

  Finding try_pair(const std::string& subject, const UsableGpu& a, const UsableGpu& b) {
    using enum PeerTrial::Outcome;
    const Link link =
        topology_.find_gpu(a.id) && topology_.find_gpu(b.id) ? topology_.link(a.id, b.id) : Link{};
    const char* cure = is_nvlink(link.link_class) ? check_the_gpu : check_the_path;
    int directions = 0;
    for (const auto& [gpu, peer] : {std::pair(a, b), std::pair(b, a)}) {
      const PeerTrial trial = worker_.try_peer_access(gpu.index, peer.index);
      if (trial.outcome == failed)
        return {"pair", subject, Status::unknown, trial.detail, "try again when the GPUs are idle"};
      if (trial.outcome == corrupted || trial.outcome == stalled) {
        // The rest sends its reader to the doctor.
        const std::string seen = trial.detail.substr(0, trial.detail.find(": "));
        return {"pair", subject, Status::failed, "the driver claims peer access, but " + seen, cure};
      }
      if (trial.outcome == passed) ++directions;
    }

    const CopyRoutes within = worker_.copy({on(a), on(b), Lane::local, true});
    const CopyRoutes across = worker_.copy({on(a), on(b)});
    constexpr std::array access{"no peer access", "peer access one way only", "peer access works both ways"};
    Finding finding{"pair", subject, Status::ok,
                    fmt::format("{}, {}; route: {} in one process, {} between two", to_string(link),
                                access.at(directions), kind_of(within.get), kind_of(across.get))};
    // Without peer access, a fallback is the fault of a relay's pair, which has its own finding.
    if (directions == 0) return finding;
    note_fallback(finding, across, cure_for(Lane::cuda_ipc));
    note_fallback(finding, within, cure);
    return finding;
  }

  Worker worker_;
  Progress& progress_;
  Topology topology_;
  Network network_{.ports = {}, .against_rdma = "the machine could not be read", .interfaces = {}};
  std::vector<UsableGpu> gpus_;
  /// Those of `gpus_` that passed their first trial.
  std::vector<UsableGpu> working_;
  std::optional<bool> read_a_sibling_;
  Findings findings_;
};

}  // namespace

Findings examine(Seconds patience, Progress& progress) { return Examination(patience, progress).run(); }

}  // namespace peerlane::cli
