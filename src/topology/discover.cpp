#include "topology/discover.hpp"

#include <fmt/core.h>
#include <hwloc.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <mutex>

#include "cuda/driver.hpp"
#include "os/failure.hpp"
#include "os/process.hpp"
#include "peerlane/error.hpp"
#include "topology/infer.hpp"
#include "topology/reading.hpp"
#include "topology/spelling.hpp"
#include "verbs/device.hpp"

namespace peerlane::topology {
namespace {

struct Kept {
  std::mutex mutex;
  std::vector<Measurement> measurements;
  std::vector<PeerFault> faults;
};

Kept& kept() { return os::per_process<Kept>(); }

/// hwloc's view as XML, so that a machine and its dump go through one reader.
std::string hwloc_xml() {
  hwloc_topology_t handle = nullptr;
  if (hwloc_topology_init(&handle) != 0) os::throw_errno("starting hwloc");
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(handle, hwloc_topology_destroy);
  // These would move the thread between CPUs, open displays, or make contexts on GPUs.
  for (const char* component : {"x86", "gl", "opencl", "cuda", "nvml", "rsmi", "levelzero"}) {
    hwloc_topology_set_components(handle, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  hwloc_topology_set_flags(handle, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_cache_types_filter(handle, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_io_types_filter(handle, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  char* buffer = nullptr;
  int size = 0;
  if (hwloc_topology_load(handle) != 0 || hwloc_topology_export_xmlbuffer(handle, &buffer, &size, 0) != 0) {
    os::throw_errno("reading the machine");
  }
  const auto release = [handle](char* text) { hwloc_free_xmlbuffer(handle, text); };
  return std::unique_ptr<char, decltype(release)>(buffer, release).get();
}

std::optional<double> line_rate(const Nic& nic) {
  if (nic.rdma == true) {
    const verbs::Survey ports = verbs::survey({.nics = {{nic.name}}});
    if (!ports.usable.empty() && ports.usable.front().mbit_per_s > 0)
      return ports.usable.front().mbit_per_s / 8000.0;
  }
  double rate = 0;
  if (std::ifstream("/sys/class/net/" + nic.interface + "/speed") >> rate && rate > 0) return rate / 8000;
  return std::nullopt;
}

Gpu driver_gpu(int index, int device) {
  const cuda::Driver& driver = cuda::driver();
  const auto attribute = [&](int which) {
    int value = 0;
    return driver.cuDeviceGetAttribute(&value, which, device) == cuda::success ? std::optional(value)
                                                                               : std::nullopt;
  };
  enum : int {
    pci_bus = 33,
    pci_device = 34,
    unified_addressing = 41,
    pci_domain = 50,
    major = 75,
    minor = 76
  };

  Gpu gpu;
  gpu.cuda_index = index;
  if (std::array<char, 256> name{};
      driver.cuDeviceGetName(name.data(), name.size() - 1, device) == cuda::success) {
    gpu.name = name.data();
  }
  if (cuda::Uuid uuid{}; driver.cuDeviceGetUuid_v2(&uuid, device) == cuda::success)
    gpu.uuid = "GPU-" + spell_uuid(uuid);
  if (std::size_t bytes = 0; driver.cuDeviceTotalMem_v2(&bytes, device) == cuda::success)
    gpu.memory_bytes = bytes;
  if (const auto domain = attribute(pci_domain), bus = attribute(pci_bus), slot = attribute(pci_device);
      domain && bus && slot) {
    gpu.bus_id = canonical_bus_id(fmt::format("{:x}:{:x}:{:x}.0", *domain, *bus, *slot));
  }
  if (const auto high = attribute(major), low = attribute(minor); high && low)
    gpu.compute_capability = {*high, *low};
  if (const auto unified = attribute(unified_addressing)) gpu.unified_addressing = *unified != 0;
  return gpu;
}

void add_visible_gpu(Model& model, const Gpu& seen) {
  Gpu* known = seen.uuid.empty() ? nullptr : find_by(model.gpus, &Gpu::uuid, seen.uuid);
  // A MIG instance has a UUID of its own, and the bus id of its GPU.
  if (known == nullptr && !seen.bus_id.empty()) known = find_by(model.gpus, &Gpu::bus_id, seen.bus_id);
  if (known == nullptr) return model.gpus.push_back(seen);
  if (known->cuda_index) {
    return model.note(fmt::format("cuda:{} is another part of the same GPU as cuda:{}", *seen.cuda_index,
                                  *known->cuda_index));
  }
  known->cuda_index = seen.cuda_index;
  known->unified_addressing = seen.unified_addressing;
  if (known->name.empty()) known->name = seen.name;
  if (known->bus_id.empty()) known->bus_id = seen.bus_id;
  if (!known->compute_capability) known->compute_capability = seen.compute_capability;
  if (known->mig != true) {
    if (known->uuid.empty()) known->uuid = seen.uuid;
    if (!known->memory_bytes) known->memory_bytes = seen.memory_bytes;
  }
}

/// Adds what the driver says of the GPUs that this process sees.
void ask_driver(Model& model) {
  const cuda::Driver& driver = cuda::driver();
  int count = 0;
  cuda::check(driver.cuDeviceGetCount(&count), "counting the GPUs");
  std::vector<int> devices(count);
  for (int index = 0; index < count; ++index)
    cuda::check(driver.cuDeviceGet(&devices[index], index), "finding a GPU");
  for (int index = 0; index < count; ++index) add_visible_gpu(model, driver_gpu(index, devices[index]));
  number_gpus(model);

  for (const Gpu& a : model.gpus) {
    for (const Gpu& b : model.gpus) {
      int can = 0;
      if (&a == &b || !a.cuda_index || !b.cuda_index ||
          driver.cuDeviceCanAccessPeer(&can, devices[*a.cuda_index], devices[*b.cuda_index]) !=
              cuda::success) {
        continue;
      }
      PairFacts& facts = model.pairs[{a.id, b.id}];
      const bool nvml_says_why = facts.read != PeerStatus::ok && facts.read != PeerStatus::unknown;
      facts.access = can != 0 ? PeerStatus::ok : nvml_says_why ? facts.read : PeerStatus::not_supported;
    }
  }
}

/// A container's sysfs shows the host's GPUs too. Only those that `usable` has are kept.
Reading ask_hwloc(const Model* usable) {
  Reading reading = read_hwloc_xml(hwloc_xml(), {"hwloc", 1});
  Model& model = reading.model;
  for (Nic& nic : model.nics) nic.gb_per_s = line_rate(nic);
  if (usable == nullptr) return reading;
  std::erase_if(model.gpus,
                [&](const Gpu& gpu) { return find_by(usable->gpus, &Gpu::bus_id, gpu.bus_id) == nullptr; });
  prune_switches(model);
  for (const Gpu& gpu : usable->gpus) {
    if (find_by(model.gpus, &Gpu::bus_id, gpu.bus_id) == nullptr) {
      model.note(
          "sysfs does not show every GPU, as under WSL and in some sandboxes, so their places are unknown");
    }
  }
  return reading;
}

void add_fault(Model& model, const PeerFault& fault) {
  const Gpu* mover = model.find_gpu(fault.mover);
  const Gpu* owner = model.find_gpu(fault.owner);
  if (mover == nullptr || owner == nullptr || mover == owner) return;
  PairFacts& facts = model.pairs[{mover->id, owner->id}];
  (fault.reads ? facts.read_fault : facts.write_fault) = fault.detail;
  model.note(fmt::format("peer access of {} to {} is not used: {}", mover->id, owner->id, fault.detail));
}

}  // namespace

Model discover(Survey survey) {
  Model gpus;
  bool has_list = false;
  try {
    gpus = ask_nvml(survey);
    has_list = true;
  } catch (const Error& error) {
    gpus.note(fmt::format("NVML could not be read, so NVLinks and PCIe links are unknown: {}", error.what()));
  }
  try {
    ask_driver(gpus);
    has_list = true;
  } catch (const Error& error) {
    gpus.note(fmt::format("CUDA could not be used, so this process sees no GPU: {}", error.what()));
  }
  gpus.discovered = true;

  std::vector<Reading> readings;
  try {
    readings.push_back(ask_hwloc(has_list ? &gpus : nullptr));
  } catch (const std::exception& error) {
    gpus.note(fmt::format("hwloc could not be read, so NICs, switches and NUMA nodes are unknown: {}",
                          error.what()));
  }
  readings.push_back({.place = {"the driver"}, .model = std::move(gpus)});
  Model model = combine(std::move(readings));

  const std::lock_guard lock(kept().mutex);
  for (const Measurement& measurement : kept().measurements) {
    if (model.find_gpu(measurement.src) != nullptr && model.find_gpu(measurement.dst) != nullptr)
      model.record(measurement);
  }
  for (const PeerFault& fault : kept().faults) add_fault(model, fault);
  return model;
}

void keep_faults_for_process(std::vector<PeerFault> faults) {
  const std::lock_guard lock(kept().mutex);
  kept().faults = std::move(faults);
}

void keep_for_process(Measurement measurement) {
  const std::lock_guard lock(kept().mutex);
  std::erase_if(kept().measurements, [&](const Measurement& old) { return supersedes(measurement, old); });
  kept().measurements.push_back(std::move(measurement));
}

}  // namespace peerlane::topology

peerlane::Topology peerlane::Topology::discover() { return Topology(topology::discover()); }
