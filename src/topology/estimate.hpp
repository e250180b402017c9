#pragma once

#include <optional>

#include "topology/model.hpp"

namespace peerlane::topology {

/// The facts of a pair, with its measured or estimated bandwidths.
Link link_between(const Model& model, const PciDevice& src, const PciDevice& dst);

std::optional<Bandwidth> host_bandwidth(const Model& model, const PciDevice& device);

/// The nominal rates of the active links, added up.
std::optional<double> total_nvlink_rate(const Gpu& gpu);

}  // namespace peerlane::topology
