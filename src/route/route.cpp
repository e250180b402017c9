#include "route/route.hpp"

#include <fmt/core.h>

#include <optional>

#include "peerlane/error.hpp"
#include "route/thresholds.hpp"

namespace peerlane::route {
namespace {

struct Candidate {
  Lane lane;
  Way way;
  std::string_view name;
};

/// Fastest first.
constexpr auto candidates = std::to_array<Candidate>({
    {Lane::local, Way::mapped, "local"},
    {Lane::cuda_ipc, Way::mapped, "cuda_ipc by mapping"},
    {Lane::cuda_ipc, Way::served, "cuda_ipc by relay"},
    {Lane::shm, Way::mapped, "shm by mapping"},
    {Lane::shm, Way::accessed, "shm by process_vm_readv"},
    {Lane::shm, Way::served, "shm by ring"},
    {Lane::tcp, Way::served, "tcp"},
});

constexpr std::string_view no_peer_access =
    "the two sides are on different GPUs, and peerlane does not use peer access; the bytes cross the host";

/// Like `Obstacle`, without the allocation: choosing is on every transfer's path.
struct Objection {
  std::string_view cause;
  bool unexpected = false;
};

using Verdict = std::optional<Objection>;

Verdict against_cuda_ipc(const Facts& facts) {
  if (facts.far != Residence::gpu) return {{"the far memory is not on a GPU"}};
  if (facts.distance == Distance::same_process) return {{"the far memory is in this process"}};
  if (facts.two_gpus) return {{no_peer_access, true}};
  return std::nullopt;
}

Verdict against_mapping(const Facts& facts, Lane lane) {
  if (lane == Lane::local && facts.distance != Distance::same_process)
    return {{"the far memory is in another process"}};
  if (lane == Lane::shm && facts.far == Residence::gpu) return {{"the far memory is on a GPU"}};
  if (!facts.mapping.cause.empty()) return {{facts.mapping.cause, facts.mapping.unexpected}};
  return std::nullopt;
}

Verdict against_access(const Facts& facts) {
  if (facts.far == Residence::gpu || facts.near == Residence::gpu) return {{"it cannot reach GPU memory"}};
  if (facts.direction == Direction::put)
    return {{"writing by PID could hit a stranger, so it serves only gets"}};
  if (!facts.can_read_process) return {{"it was tried and refused; it needs ptrace permission on the peer"}};
  if (facts.far_run_bytes < thresholds::process_read_run)
    return {{"the runs are short, and a ring is faster"}};
  return std::nullopt;
}

Verdict against(const Facts& facts, const Candidate& candidate) {
  if (!facts.own_lanes.has(candidate.lane)) return {{"it is not among this side's lanes"}};
  if (!facts.peer_lanes.has(candidate.lane)) return {{"it is not among the peer's lanes"}};
  if (candidate.lane != Lane::tcp && facts.distance == Distance::network) {
    return {{"the peer is on another machine, or in another network namespace"}};
  }
  if (candidate.lane == Lane::cuda_ipc) {
    if (const Verdict objection = against_cuda_ipc(facts)) return objection;
    if (candidate.way == Way::served && facts.near != Residence::gpu)
      return {{"the near memory is not on a GPU"}};
  }
  if (candidate.way == Way::mapped) return against_mapping(facts, candidate.lane);
  return candidate.way == Way::accessed ? against_access(facts) : std::nullopt;
}

std::optional<Choice> first_possible(const Facts& facts, std::vector<std::string>* reasons) {
  bool fallback = false;
  const auto note = [&](std::string_view name, const Objection& objection) {
    fallback = fallback || objection.unexpected;
    if (reasons != nullptr) reasons->push_back(fmt::format("not {}: {}", name, objection.cause));
  };
  for (const Candidate& candidate : candidates) {
    if (const Verdict objection =
            facts.distance == Distance::here ? std::nullopt : against(facts, candidate)) {
      note(candidate.name, *objection);
      continue;
    }
    if (candidate.lane == Lane::local && facts.two_gpus) note("GPU to GPU", {no_peer_access, true});
    return Choice{candidate.lane, candidate.way, fallback};
  }
  return std::nullopt;
}

std::string method_of(const Facts& facts, const Choice& choice) {
  const bool any_gpu = facts.near == Residence::gpu || facts.far == Residence::gpu;
  const bool any_pageable = facts.near == Residence::pageable || facts.far == Residence::pageable;
  if (choice.way == Way::accessed) return "process_vm_readv, straight from the owner's memory";
  if (choice.way == Way::served && choice.lane == Lane::cuda_ipc)
    return "served by the owner's threads, pipelined through buffers that both sides share on the GPU";
  if (choice.way == Way::served) {
    return fmt::format("served by the owner's threads over {}{}",
                       choice.lane == Lane::tcp ? "sockets" : "shared rings",
                       any_gpu ? ", pipelined through pinned memory" : "");
  }
  const std::string_view copy = !any_gpu ? "a CPU copy"
                                : any_pageable || facts.two_gpus
                                    ? "a GPU copy pipelined through pinned memory"
                                    : "a direct GPU copy";
  return fmt::format("{}{}", copy, choice.lane == Lane::local ? "" : ", on the mapped far memory");
}

}  // namespace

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
  Route route{choice.lane, method_of(facts, choice), choice.fallback, {}};
  first_possible(facts, &route.reasons);
  return route;
}

Lane mapping_lane(Distance distance, LaneSet common, bool on_gpu) {
  if (distance == Distance::same_process && common.has(Lane::local)) return Lane::local;
  return on_gpu ? Lane::cuda_ipc : Lane::shm;
}

}  // namespace peerlane::route
