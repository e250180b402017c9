#include "topology/estimate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "topology/generation.hpp"

namespace peerlane::topology {
namespace {

using Source = Bandwidth::Source;

/// Sixteen lanes of one generation, in GB/s.
struct PcieRun {
  double nominal;
  double direct;
  double staged;
};

/// Generations 3 and 4, and the direct figure of 5, are from public runs. The rest are in proportion.
constexpr auto pcie_runs = std::to_array<PcieRun>({
    {4, 2.9, 3},
    {8, 5.8, 6.1},
    {15.754, 11.4, 12},
    {31.508, 26, 22},
    {63.015, 55, 46.5},
    {126.03, 110, 93},
});

/// An idle GPU drops to the first or second generation, which says nothing of a busy one.
constexpr int first_busy_generation = 3;
constexpr int commonest_generation = 4;

/// The share of their nominal rate that the NVLinks of those runs deliver at the least.
constexpr double least_nvlink_yield = 0.83;

Bandwidth rounded(double gb_per_s, Source source, std::string basis) {
  const double steps = gb_per_s < 1 ? 1000 : 10;
  return {std::round(gb_per_s * steps) / steps, source, std::move(basis)};
}

/// An assumption about either makes the result one.
Bandwidth slower_of(const Bandwidth& a, const Bandwidth& b) {
  Bandwidth slower = b.gb_per_s < a.gb_per_s ? b : a;
  slower.source = std::max(a.source, b.source);
  return slower;
}

const Gpu* as_gpu(const Model& model, const PciDevice& device) {
  return find_by(model.gpus, &Gpu::id, device.id);
}

const Generation* likeliest_generation(const Model& model, const Gpu& gpu) {
  const Generation* known = generation_of(gpu);
  return known != nullptr ? known : guess_generation(model, gpu);
}

/// Of a device's way to the host. Only a GPU's is ever assumed.
std::optional<Bandwidth> pcie_estimate(const Model& model, const PciDevice& device, double PcieRun::*figure) {
  const PcieLink& link = device.pcie;
  const Gpu* gpu = as_gpu(model, device);
  if (gpu != nullptr && gpu->c2c_gb_per_s) {
    return rounded(*gpu->c2c_gb_per_s * least_nvlink_yield, Source::estimated,
                   fmt::format("NVLink-C2C of {:.0f} GB/s", *gpu->c2c_gb_per_s));
  }
  std::optional<int> generation = link.max_generation;
  if (!generation && (gpu == nullptr || link.generation >= first_busy_generation))
    generation = link.generation;
  const std::optional<int> width = link.width ? link.width : link.max_width;

  // The rates of the first two generations are multiples of a quarter.
  if (!generation && link.gb_per_s && (gpu == nullptr || std::fmod(*link.gb_per_s, 0.25) != 0)) {
    const PcieRun& run = *std::ranges::min_element(
        pcie_runs, {}, [&](const PcieRun& r) { return std::abs(r.nominal - *link.gb_per_s); });
    return rounded(run.*figure * *link.gb_per_s / run.nominal, Source::estimated,
                   fmt::format("PCIe of {:.1f} GB/s", *link.gb_per_s));
  }
  const bool is_known = generation && width;
  if (!is_known && gpu == nullptr) return std::nullopt;
  if (!generation) {
    const Generation* likeliest = likeliest_generation(model, *gpu);
    generation = likeliest != nullptr ? likeliest->pcie : commonest_generation;
  }
  const PcieRun& run = pcie_runs.at(std::clamp<int>(*generation, 1, pcie_runs.size()) - 1);
  return rounded(run.*figure * width.value_or(16) / 16, is_known ? Source::estimated : Source::assumed,
                 fmt::format("PCIe {} x{}{}", *generation, width.value_or(16), is_known ? "" : ", assumed"));
}

std::optional<double> slowest_nvlink(const Gpu& gpu) {
  std::optional<double> slowest;
  for (const NvLink& link : gpu.nvlinks) {
    if (link.active != false && link.gb_per_s && (!slowest || link.gb_per_s < slowest))
      slowest = link.gb_per_s;
  }
  return slowest;
}

const NvLinkRun& nearest_run(const Generation& generation, int links) {
  return *std::ranges::min_element(generation.runs, {},
                                   [&](const NvLinkRun& run) { return std::abs(run.links - links); });
}

/// Scales the run that is most alike. Either GPU may be the one that a dump describes.
Bandwidth nvlink_estimate(const Model& model, const Gpu& a, const Gpu& b, int links) {
  const Generation* known = generation_of(a) != nullptr ? generation_of(a) : generation_of(b);
  const Generation& generation = known != nullptr ? *known : *guess_generation(model, a);
  const auto rate_a = slowest_nvlink(a);
  const auto rate_b = slowest_nvlink(b);
  const auto read_rate = rate_a && rate_b ? std::min(rate_a, rate_b) : std::max(rate_a, rate_b);
  // Drivers print 25.781 or 26.562 for a link of 25 GB/s, with the coding's overhead.
  double rate = generation.nvlink_gb_per_s;
  if (read_rate && (*read_rate < rate * 0.99 || *read_rate > rate * 1.07)) rate = *read_rate;

  const NvLinkRun& run = nearest_run(generation, links);
  const bool is_known = known != nullptr || read_rate;
  return rounded(run.gb_per_s * links / run.links * rate / run.nominal_per_link,
                 is_known ? Source::estimated : Source::assumed,
                 fmt::format("{} NVLink{} of {:.3g} GB/s{}", links, links == 1 ? "" : "s", rate,
                             is_known ? "" : ", assumed"));
}

Bandwidth staged_estimate(const Model& model, const Gpu& a, const Gpu& b, int links) {
  Bandwidth staged =
      slower_of(*pcie_estimate(model, a, &PcieRun::staged), *pcie_estimate(model, b, &PcieRun::staged));
  // On boards with NVLink, GPUs share their way to the host.
  if (const Generation* generation = likeliest_generation(model, a); generation != nullptr && links > 0) {
    const double seen = nearest_run(*generation, links).staged_gb_per_s;
    if (seen > 0) staged.gb_per_s = std::min(staged.gb_per_s, seen);
  }
  staged.basis = "through the host, " + staged.basis;
  return staged;
}

std::optional<Bandwidth> direct_pcie_estimate(const Model& model, const PciDevice& a, const PciDevice& b) {
  const auto one = host_bandwidth(model, a);
  const auto other = host_bandwidth(model, b);
  if (one && other) return slower_of(*one, *other);
  // A GPU's link is at least a bound for a NIC of which nothing is known.
  const bool is_gpus = as_gpu(model, one ? a : b) != nullptr;
  if (!is_gpus) return std::nullopt;
  Bandwidth bound = one ? *one : *other;
  bound.source = Source::assumed;
  return bound;
}

void prefer_measurements(const Model& model, const std::string& src, const std::string& dst, Link& link) {
  for (const Measurement& measurement : model.measurements) {
    if (measurement.src != src || measurement.dst != dst || measurement.both_ways) continue;
    const Bandwidth measured{measurement.gb_per_s, Source::measured,
                             fmt::format("copies of {} bytes", measurement.nbytes)};
    if (measurement.route == RouteKind::direct) link.bandwidth = measured;
    if (measurement.route == RouteKind::staged) link.staged_bandwidth = measured;
  }
}

}  // namespace

Link link_between(const Model& model, const PciDevice& src, const PciDevice& dst) {
  Link link;
  const Gpu* src_gpu = as_gpu(model, src);
  const Gpu* dst_gpu = as_gpu(model, dst);
  if (src.id == dst.id) {
    link.link_class = link.pcie_class = LinkClass::self;
    if (src_gpu != nullptr) link.peer_access = PeerStatus::ok;
    prefer_measurements(model, src.id, dst.id, link);
    return link;
  }

  const PairFacts facts = model.facts(src.id, dst.id);
  link.link_class = is_nvlink(facts.nvlink) ? facts.nvlink : facts.pcie;
  link.pcie_class = facts.pcie;
  link.nvlinks = facts.nvlinks.value_or(0);
  link.peer_access = facts.access;
  link.peer_read = facts.read;
  link.peer_write = facts.write;
  link.peer_atomics = facts.atomics;
  link.peer_nvlink = facts.over_nvlink;
  link.peer_pcie = facts.over_pcie;

  if (src_gpu != nullptr && dst_gpu != nullptr) {
    link.staged_bandwidth = staged_estimate(model, *src_gpu, *dst_gpu, link.nvlinks);
    if (link.nvlinks > 0) link.bandwidth = nvlink_estimate(model, *src_gpu, *dst_gpu, link.nvlinks);
  }
  if (!is_nvlink(link.link_class)) {
    link.bandwidth = direct_pcie_estimate(model, src, dst);
    const bool is_all_guesswork =
        link.link_class == LinkClass::unknown && link.bandwidth && link.bandwidth->source == Source::assumed;
    if (is_all_guesswork) link.bandwidth.reset();
  }
  prefer_measurements(model, src.id, dst.id, link);
  return link;
}

std::optional<Bandwidth> host_bandwidth(const Model& model, const PciDevice& device) {
  auto pcie = pcie_estimate(model, device, &PcieRun::direct);
  const Nic* nic = find_by(model.nics, &Nic::id, device.id);
  if (nic == nullptr || !nic->gb_per_s) return pcie;
  const Bandwidth line =
      rounded(*nic->gb_per_s, Source::estimated, fmt::format("a NIC of {:g} Gb/s", *nic->gb_per_s * 8));
  return pcie ? slower_of(*pcie, line) : line;
}

std::optional<double> total_nvlink_rate(const Gpu& gpu) {
  if (gpu.nvlinks_down) return 0;
  if (gpu.nvlinks.empty()) return std::nullopt;
  const Generation* generation = generation_of(gpu);
  double total = 0;
  for (const NvLink& link : gpu.nvlinks) {
    if (link.active == false) continue;
    if (!link.active || (!link.gb_per_s && generation == nullptr)) return std::nullopt;
    total += link.gb_per_s ? *link.gb_per_s : generation->nvlink_gb_per_s;
  }
  return std::round(total * 1000) / 1000;
}

}  // namespace peerlane::topology
