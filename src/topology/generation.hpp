#pragma once

#include <span>
#include <string_view>

#include "topology/model.hpp"

namespace peerlane::topology {

/// What public runs of p2pBandwidthLatencyTest and nvbandwidth gave, one way.
struct NvLinkRun {
  int links = 0;
  double nominal_per_link = 0;
  double gb_per_s = 0;
  double staged_gb_per_s = 0;  ///< 0 if there is no figure.
};

/// GPUs whose links are alike.
struct Generation {
  std::string_view name;
  int pcie = 0;
  double nvlink_gb_per_s = 0;  ///< Nominal, for each link.
  int most_nvlinks = 0;
  std::span<const NvLinkRun> runs;
};

/// From the GPU's compute capability or its name. Null if neither tells.
const Generation* generation_of(const Gpu& gpu);

/// How many NVLinks a GPU of that model can have. Nothing if the model is unknown.
std::optional<int> most_nvlinks(const Gpu& gpu);

/// The likeliest for a GPU with its numbers of NVLinks to others. Null if it has none.
const Generation* guess_generation(const Model& model, const Gpu& gpu);

}  // namespace peerlane::topology
