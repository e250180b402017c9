#include "route/route.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "peerlane/error.hpp"
#include "route/crossing.hpp"
#include "route/thresholds.hpp"

namespace peerlane::route {
namespace {

struct Candidate {
  Lane lane;
  Way way;
  std::string_view name;
  /// It is not even mentioned for other copies.
  bool only_for_two_gpus = false;
};

/// Fastest first.
constexpr auto candidates = std::to_array<Candidate>({
    {Lane::local, Way::mapped, "local"},
    {Lane::cuda_ipc, Way::mapped, "cuda_ipc by mapping"},
    {Lane::cuda_ipc, Way::served, "cuda_ipc by relay"},
    {Lane::shm, Way::mapped, "shm by mapping"},
    {Lane::shm, Way::accessed, "shm by process_vm_readv"},
    {Lane::shm, Way::served, "shm by ring"},
    {Lane::cuda_ipc, Way::served, "cuda_ipc through the host", true},
    {Lane::rdma, Way::served, "rdma"},
    {Lane::tcp, Way::served, "tcp"},
});

/// Like `Obstacle`, without the allocation: choosing is on every transfer's path.
struct Objection {
  std::string_view cause;
  bool unexpected = false;
};

using Verdict = std::optional<Objection>;

Verdict against_cuda_ipc(const Facts& facts) {
  if (facts.far != Residence::gpu) return {{"the far memory is not on a GPU"}};
  if (facts.distance == Distance::same_process) return {{"the far memory is in this process"}};
  return std::nullopt;
}

Verdict against_mapping(const Facts& facts, Lane lane) {
  if (lane == Lane::local && facts.distance != Distance::same_process)
    return {{"the far memory is in another process"}};
  if (lane == Lane::shm && facts.far == Residence::gpu) return {{"the far memory is on a GPU"}};
  if (!facts.mapping.cause.empty()) return {{facts.mapping.cause, facts.mapping.unexpected}};
  return std::nullopt;
}

Verdict against_fabric(const Facts& facts) {
  if (facts.has_fabric_handle) return against_mapping(facts, Lane::cuda_ipc);
  return {
      {"the peer is on another machine, or in another network namespace, and the far memory has no fabric "
       "handle; in an NVLink domain, allocate() gives it one if its owner has an IMEX channel"}};
}

Verdict against_access(const Facts& facts) {
  if (facts.far == Residence::gpu || facts.near == Residence::gpu) return {{"it cannot reach GPU memory"}};
  if (facts.direction == Direction::put)
    return {{"writing by PID could hit a stranger, so it serves only gets"}};
  if (!facts.can_read_process) return {{"it was tried and refused; it needs ptrace permission on the peer"}};
  if (facts.size.bytes > thresholds::inline_copy || facts.size.far_runs > thresholds::process_read_runs)
    return {{"it pins each page, so a ring is faster for this many bytes or runs"}};
  return std::nullopt;
}

Verdict against(const Facts& facts, const Candidate& candidate) {
  const bool leaves_in_clear = candidate.lane == Lane::rdma ||
                               (candidate.lane == Lane::cuda_ipc && facts.distance == Distance::network);
  if (facts.is_encrypted && leaves_in_clear)
    return {{"encrypt=True refuses it, since its bytes go in clear"}};
  if (!facts.own_lanes.has(candidate.lane)) return {{"it is not among this side's lanes"}};
  if (!facts.peer_lanes.has(candidate.lane)) return {{"it is not among the peer's lanes"}};
  if (candidate.lane == Lane::rdma)
    return facts.against_rdma.empty() ? Verdict() : Objection{facts.against_rdma, facts.expects_rdma};
  if (candidate.lane != Lane::tcp && facts.distance == Distance::network) {
    if (candidate.lane == Lane::cuda_ipc && candidate.way == Way::mapped && facts.far == Residence::gpu)
      return against_fabric(facts);
    return {{"the peer is on another machine, or in another network namespace"}};
  }
  if (candidate.lane == Lane::cuda_ipc) {
    if (const Verdict objection = against_cuda_ipc(facts)) return objection;
    if (candidate.way == Way::served && facts.near != Residence::gpu)
      return {{"the near memory is not on a GPU"}};
    if (candidate.way == Way::served && !candidate.only_for_two_gpus && !facts.can_share_gpu_buffer())
      return {{"the near GPU does not use the far one's memory"}};
  }
  if (candidate.way == Way::mapped) return against_mapping(facts, candidate.lane);
  return candidate.way == Way::accessed ? against_access(facts) : std::nullopt;
}

std::optional<Choice> first_possible(const Facts& facts, std::vector<std::string>* reasons) {
  bool fallback = facts.crossing && facts.crossing->fallback;
  const auto note = [&](std::string_view name, const Objection& objection) {
    fallback = fallback || objection.unexpected;
    if (reasons != nullptr) reasons->push_back(fmt::format("not {}: {}", name, objection.cause));
  };
  for (const Candidate& candidate : candidates) {
    if (candidate.only_for_two_gpus && !facts.two_gpus) continue;
    if (const Verdict objection =
            facts.distance == Distance::here ? std::nullopt : against(facts, candidate)) {
      note(candidate.name, *objection);
      continue;
    }
    return Choice{candidate.lane, candidate.way, fallback};
  }
  return std::nullopt;
}

std::string method_of(const Facts& facts, const Choice& choice) {
  const bool any_gpu = facts.near == Residence::gpu || facts.far == Residence::gpu;
  const bool any_pageable = facts.near == Residence::pageable || facts.far == Residence::pageable;
  if (choice.way == Way::accessed) return "process_vm_readv, straight from the owner's memory";
  if (choice.way == Way::served && choice.lane == Lane::cuda_ipc && facts.can_share_gpu_buffer())
    return "served by the owner's threads, pipelined through buffers that both sides share on the GPU";
  if (choice.lane == Lane::rdma) {
    return fmt::format(
        "by the NICs: one-sided where the runs are long, and otherwise packed into large writes{}",
        any_gpu ? "; by GPUDirect, unless a reason below says otherwise" : "");
  }
  if (choice.way == Way::served) {
    return fmt::format("served by the owner's threads over {}{}",
                       choice.lane == Lane::shm                         ? "shared rings"
                       : facts.is_encrypted && choice.lane == Lane::tcp ? "sockets with TLS"
                                                                        : "sockets",
                       any_gpu ? ", pipelined through pinned memory" : "");
  }
  const std::string_view copy = !any_gpu ? "a CPU copy"
                                : any_pageable || facts.two_gpus
                                    ? "a GPU copy pipelined through pinned memory"
                                    : "a direct GPU copy";
  return fmt::format("{}{}", copy, choice.lane == Lane::local ? "" : ", on the mapped far memory");
}

/// It begins with the kind of crossing.
std::string method_between_gpus(const Facts& facts, const Choice& choice) {
  if (choice.way == Way::served) {
    const bool is_direct = choice.lane == Lane::cuda_ipc && facts.can_share_gpu_buffer();
    return fmt::format("{}: {}", is_direct ? "direct" : "staged", method_of(facts, choice));
  }
  const GpuRoute& route = facts.crossing->route;
  return fmt::format("{}: {}{}{}", to_string(route.kind), route.method,
                     route.bandwidth ? ", at " + to_string(route.bandwidth) : "",
                     choice.lane == Lane::local ? "" : ", on the mapped far memory");
}

}  // namespace

bool Facts::can_share_gpu_buffer() const {
  if (!two_gpus) return true;
  if (!crossing || crossing->route.kind != RouteKind::direct) return false;
  const RouteStep& step = crossing->route.steps.front();
  return step.mover == (direction == Direction::get ? step.dst : step.src);
}

Choice choose(const Facts& facts) {
  if (const auto choice = first_possible(facts, nullptr)) return *choice;
  std::vector<std::string> reasons;
  first_possible(facts, &reasons);
  std::string text = fmt::format("no lane can make this copy; this side allows {} and the peer {}",
                                 to_string(facts.own_lanes), to_string(facts.peer_lanes));
  for (const std::string& reason : reasons) text += "\n  " + reason;
  throw Unsupported(text);
}

Route explain(const Facts& facts) {
  const Choice choice = choose(facts);
  Route route{
      choice.lane, (facts.crossing ? method_between_gpus : method_of)(facts, choice), choice.fallback, {}};
  first_possible(facts, &route.reasons);
  if (facts.crossing) std::ranges::copy(facts.crossing->route.reasons, std::back_inserter(route.reasons));
  return route;
}

Lane mapping_lane(Distance distance, LaneSet common, bool on_gpu) {
  if (distance == Distance::same_process && common.has(Lane::local)) return Lane::local;
  return on_gpu ? Lane::cuda_ipc : Lane::shm;
}

}  // namespace peerlane::route
