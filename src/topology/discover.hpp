#pragma once

#include <map>

#include "peerlane/topology.hpp"
#include "topology/model.hpp"

namespace peerlane::topology {

struct Access {
  static Topology wrap(Model model) { return Topology(std::move(model)); }
  static const Model& model_of(const Topology& topology) { return *topology.model_; }
};

/// The error counters of NVLinks take thousands of queries on a large machine, and no route depends on them.
enum class Survey { full, without_error_counts };

/// This machine, from NVML, the driver and hwloc. Each that is missing leaves a note.
Model discover(Survey survey = Survey::full);

/// Keeps a measurement between "cuda:N" and "cuda:M" for each later `discover`.
void keep_for_process(Measurement measurement);

/// A trial that corrupted or stalled. The GPUs go by their UUIDs.
struct PeerFault {
  std::string mover;
  std::string owner;
  bool reads = false;
  std::string detail;
};

/// Keeps these for each later `discover`, in place of any earlier ones.
void keep_faults_for_process(std::vector<PeerFault> faults);

/// The GPUs as NVML sees them, whatever CUDA_VISIBLE_DEVICES says. Throws `Error` if it cannot list them.
Model ask_nvml(Survey survey = Survey::full);

/// By UUID, for those GPUs that are in one. It asks nothing else. Throws `Error` without NVML.
std::map<std::string, NvLinkDomain> ask_nvlink_domains();

}  // namespace peerlane::topology
