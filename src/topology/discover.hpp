#pragma once

#include "topology/model.hpp"

namespace peerlane::topology {

/// This machine, from NVML, the driver and hwloc. Each that is missing leaves a note.
Model discover();

/// Keeps a measurement between "cuda:N" and "cuda:M" for each later `discover`.
void keep_for_process(Measurement measurement);

/// The GPUs as NVML sees them, whatever CUDA_VISIBLE_DEVICES says. Throws `Error` if it cannot list them.
Model ask_nvml();

}  // namespace peerlane::topology
