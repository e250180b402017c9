#include "topology/model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "os/log.hpp"
#include "topology/limits.hpp"
#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

template <class Device>
const Device* find_by_id_or_bus(const std::vector<Device>& devices, std::string_view name) {
  if (const Device* device = find_by(devices, &Device::id, name)) return device;
  for (const Device& device : devices) {
    if (same_letters(device.id, name)) return &device;
  }
  const std::string bus_id = canonical_bus_id(name);
  return bus_id.empty() ? nullptr : find_by(devices, &Device::bus_id, bus_id);
}

[[noreturn]] void throw_missing(const Model& model, std::string_view kind, std::string_view name) {
  std::string known;
  for (const PciDevice* device : model.devices()) known += (known.empty() ? "" : ", ") + device->id;
  for (const Gpu& gpu : model.gpus) {
    if (gpu.cuda_index) known += fmt::format("; cuda:{} is {}", *gpu.cuda_index, gpu.id);
  }
  throw std::invalid_argument(fmt::format("the topology has no {} '{}'; it has {}", kind, os::printable(name),
                                          known.empty() ? "no devices" : known));
}

}  // namespace

std::vector<const PciDevice*> Model::devices() const {
  std::vector<const PciDevice*> all;
  all.reserve(gpus.size() + nics.size() + unidentified.size());
  for (const Gpu& gpu : gpus) all.push_back(&gpu);
  for (const Nic& nic : nics) all.push_back(&nic);
  for (const PciDevice& device : unidentified) all.push_back(&device);
  return all;
}

PairFacts Model::facts(const std::string& src, const std::string& dst) const {
  const auto found = pairs.find({src, dst});
  return found == pairs.end() ? PairFacts{} : found->second;
}

const Gpu* Model::find_gpu(std::string_view name) const {
  if (const Gpu* gpu = find_by_id_or_bus(gpus, name)) return gpu;
  const auto cuda_index = number_after("cuda:", name);
  if (cuda_index && discovered) return find_by(gpus, &Gpu::cuda_index, cuda_index);
  if (const auto number = cuda_index ? cuda_index : number_after("", name)) {
    return find_by(gpus, &Gpu::id, gpu_id(*number));
  }
  const std::string uuid = canonical_uuid(name);
  return uuid.empty() ? nullptr : find_by(gpus, &Gpu::uuid, uuid);
}

const Nic* Model::find_nic(std::string_view name) const {
  if (name.empty()) return nullptr;
  if (const Nic* nic = find_by_id_or_bus(nics, name)) return nic;
  if (const Nic* nic = find_by(nics, &Nic::name, name)) return nic;
  return find_by(nics, &Nic::interface, name);
}

const PciDevice* Model::find(std::string_view name) const {
  // An id comes first, whatever else it may look like.
  if (const Gpu* gpu = find_by(gpus, &Gpu::id, name)) return gpu;
  if (const Nic* nic = find_by(nics, &Nic::id, name)) return nic;
  if (const PciDevice* device = find_by(unidentified, &PciDevice::id, name)) return device;
  if (const Gpu* gpu = find_gpu(name)) return gpu;
  if (const Nic* nic = find_nic(name)) return nic;
  return find_by_id_or_bus(unidentified, name);
}

const PciDevice& Model::at(std::string_view name) const {
  const PciDevice* device = find(name);
  if (device == nullptr) throw_missing(*this, "device", name);
  return *device;
}

const Gpu& Model::gpu_at(std::string_view name) const {
  const Gpu* gpu = find_gpu(name);
  if (gpu == nullptr) throw_missing(*this, "GPU", name);
  return *gpu;
}

void Model::record(Measurement measurement) {
  measurement.src = gpu_at(measurement.src).id;
  measurement.dst = gpu_at(measurement.dst).id;
  if (!std::isfinite(measurement.gb_per_s) || measurement.gb_per_s <= 0) {
    throw std::invalid_argument(fmt::format("a measured speed is above zero, not {}", measurement.gb_per_s));
  }
  std::erase_if(measurements, [&](const Measurement& old) { return supersedes(measurement, old); });
  if (const std::string cause = limits::measurements.excess(measurements.size() + 1); !cause.empty())
    throw std::invalid_argument(cause);
  measurements.push_back(std::move(measurement));
}

void Model::note(std::string text) {
  if (std::ranges::find(notes, text) == notes.end()) notes.push_back(std::move(text));
}

bool supersedes(const Measurement& fresh, const Measurement& old) {
  const bool same_way = old.src == fresh.src && old.dst == fresh.dst;
  const bool reversed = old.src == fresh.dst && old.dst == fresh.src;
  return old.route == fresh.route && old.both_ways == fresh.both_ways &&
         (same_way || (reversed && old.both_ways));
}

NvLink& nvlink_of(Gpu& gpu, int index) {
  auto link = std::ranges::lower_bound(gpu.nvlinks, index, {}, &NvLink::index);
  if (link == gpu.nvlinks.end() || link->index != index) {
    link = gpu.nvlinks.emplace(link);
    link->index = index;
  }
  return *link;
}

}  // namespace peerlane::topology
