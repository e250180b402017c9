#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>

#include "cuda/nvml.hpp"
#include "peerlane/error.hpp"
#include "topology/discover.hpp"
#include "topology/infer.hpp"
#include "topology/spelling.hpp"

namespace peerlane::topology {
namespace {

namespace nvml = cuda::nvml;
using nvml::Field;

LinkClass class_of(nvml::Ancestor ancestor) {
  switch (ancestor) {
    case nvml::Ancestor::board:
    case nvml::Ancestor::one_switch:
      return LinkClass::pix;
    case nvml::Ancestor::switches:
      return LinkClass::pxb;
    case nvml::Ancestor::host_bridge:
      return LinkClass::phb;
    case nvml::Ancestor::node:
      return LinkClass::node;
    case nvml::Ancestor::system:
      return LinkClass::sys;
  }
  return LinkClass::unknown;
}

PeerStatus status_of(nvml::PeerStatus status) {
  using enum PeerStatus;
  constexpr std::array in_nvml_order{
      ok,           chipset_not_supported, gpu_not_supported, topology_not_supported, disabled_by_registry,
      not_supported};
  const auto index = static_cast<std::size_t>(status);
  return index < in_nvml_order.size() ? in_nvml_order[index] : unknown;
}

/// Room for 8,192 CPUs or nodes.
using Mask = std::array<unsigned long, 128>;

std::vector<int> bits_of(const Mask& mask) {
  constexpr int word_bits = sizeof(Mask::value_type) * CHAR_BIT;
  std::vector<int> bits;
  for (int bit = 0; bit < static_cast<int>(mask.size()) * word_bits; ++bit) {
    if ((mask[bit / word_bits] >> bit % word_bits & 1) != 0) bits.push_back(bit);
  }
  return bits;
}

/// One GPU. Any question may go unanswered, which leaves that fact unknown.
class Device {
 public:
  Device(const nvml::Library& library, nvml::DeviceHandle handle, int index)
      : nvml_(library), handle_(handle), id_(gpu_id(index)) {}

  const std::string& id() const { return id_; }

  std::string uuid() const { return canonical_uuid(text(nvml_.nvmlDeviceGetUUID)); }

  /// A machine whose switches lead to no other reports a cluster of zeros.
  std::optional<NvLinkDomain> domain() const {
    const auto fabric = ask<nvml::FabricInfo>(nvml_.nvmlDeviceGetGpuFabricInfoV);
    if (!fabric || fabric->state != nvml::FabricInfo::completed || fabric->status != nvml::success ||
        fabric->cluster == decltype(fabric->cluster){}) {
      return std::nullopt;
    }
    return NvLinkDomain{spell_uuid(fabric->cluster), fabric->clique};
  }

  Gpu read(Survey survey) const {
    Gpu gpu;
    gpu.id = id_;
    gpu.name = text(nvml_.nvmlDeviceGetName);
    gpu.uuid = uuid();
    if (const auto pci = ask<nvml::PciInfo>(nvml_.nvmlDeviceGetPciInfo_v3))
      gpu.bus_id = canonical_bus_id(pci->bus_id.data());
    if (const auto memory = ask<nvml::Memory>(nvml_.nvmlDeviceGetMemoryInfo))
      gpu.memory_bytes = memory->total;
    if (ComputeCapability capability; nvml_.nvmlDeviceGetCudaComputeCapability(
                                          handle_, &capability.major, &capability.minor) == nvml::success) {
      gpu.compute_capability = capability;
    }
    gpu.pcie.generation = positive(nvml_.nvmlDeviceGetCurrPcieLinkGeneration);
    gpu.pcie.width = positive(nvml_.nvmlDeviceGetCurrPcieLinkWidth);
    gpu.pcie.max_generation = positive(nvml_.nvmlDeviceGetMaxPcieLinkGeneration);
    gpu.pcie.max_width = positive(nvml_.nvmlDeviceGetMaxPcieLinkWidth);

    unsigned mode = 0;
    unsigned pending_mode = 0;
    const nvml::Result mig = nvml_.nvmlDeviceGetMigMode(handle_, &mode, &pending_mode);
    if (mig == nvml::success || mig == nvml::not_supported) gpu.mig = mig == nvml::success && mode != 0;

    read_affinity(gpu);
    read_nvlinks(gpu);
    gpu.nvlink_domain = domain();
    if (const auto links = field(Field::c2c_link_count), megabytes = field(Field::c2c_link_speed);
        links > 0U && megabytes > 0U) {
      gpu.c2c_gb_per_s = static_cast<double>(*links * *megabytes) / 1000;
    }
    if (survey == Survey::full) {
      for (NvLink& link : gpu.nvlinks) read_errors(link);
    }
    return gpu;
  }

  PairFacts way_to(const Device& peer) const {
    const auto status = [&](nvml::PeerCapability capability) {
      const auto answer = ask<nvml::PeerStatus>(nvml_.nvmlDeviceGetP2PStatus, peer.handle_, capability);
      return answer ? status_of(*answer) : PeerStatus::unknown;
    };
    PairFacts facts;
    if (const auto ancestor = ask<nvml::Ancestor>(nvml_.nvmlDeviceGetTopologyCommonAncestor, peer.handle_)) {
      facts.pcie = class_of(*ancestor);
    }
    facts.read = status(nvml::PeerCapability::read);
    facts.write = status(nvml::PeerCapability::write);
    facts.atomics = status(nvml::PeerCapability::atomics);
    facts.over_nvlink = status(nvml::PeerCapability::nvlink);
    facts.over_pcie = status(nvml::PeerCapability::pcie);
    return facts;
  }

 private:
  /// Calls a function whose last parameter takes the answer.
  template <class Answer, class Function, class... Arguments>
  std::optional<Answer> ask(Function function, Arguments... arguments) const {
    Answer answer{};
    return function(handle_, arguments..., &answer) == nvml::success ? std::optional(answer) : std::nullopt;
  }

  std::string text(nvml::Result (*function)(nvml::DeviceHandle, char*, unsigned)) const {
    std::array<char, nvml::text_size + 1> buffer{};
    return function(handle_, buffer.data(), nvml::text_size) == nvml::success ? buffer.data() : "";
  }

  std::optional<int> positive(nvml::Result (*function)(nvml::DeviceHandle, unsigned*)) const {
    const auto value = ask<unsigned>(function);
    return value > 0U && value <= 64U ? std::optional<int>(*value) : std::nullopt;
  }

  std::optional<std::uint64_t> field(Field which, unsigned link = 0) const {
    nvml::FieldValue value{.field = which, .scope = link};
    if (nvml_.nvmlDeviceGetFieldValues(handle_, 1, &value) != nvml::success ||
        value.result != nvml::success) {
      return std::nullopt;
    }
    using enum nvml::ValueType;
    if (value.type == u32 || value.type == i32) return static_cast<std::uint32_t>(value.value);
    if (value.type == u16) return static_cast<std::uint16_t>(value.value);
    return value.type == f64 ? std::nullopt : std::optional(value.value);
  }

  void read_affinity(Gpu& gpu) const {
    if (Mask cpus{}; nvml_.nvmlDeviceGetCpuAffinity(handle_, cpus.size(), cpus.data()) == nvml::success) {
      gpu.cpus = spell_ranges(bits_of(cpus));
    }
    constexpr unsigned within_node = 0;
    if (Mask nodes{}; nvml_.nvmlDeviceGetMemoryAffinity(handle_, nodes.size(), nodes.data(), within_node) ==
                      nvml::success) {
      if (const std::vector<int> near = bits_of(nodes); near.size() == 1) gpu.numa_node = near.front();
    }
  }

  void read_nvlinks(Gpu& gpu) const {
    // A GPU may have gaps in its links' numbers, so the count is no bound.
    for (unsigned index = 0; index < nvml::max_links; ++index) {
      if (const auto active = is_active(index)) gpu.nvlinks.push_back(read_nvlink(index, *active));
    }
    // A virtual machine may hide the far ends, and still say how many are switches.
    const auto active = std::ranges::count(gpu.nvlinks, true, &NvLink::active);
    if (active == 0 || field(Field::links_to_switches).value_or(0) < static_cast<std::uint64_t>(active))
      return;
    for (NvLink& link : gpu.nvlinks) {
      if (link.active == true && link.far_end == NvLink::End::unknown) link.far_end = NvLink::End::nvswitch;
    }
  }

  /// Nothing if there is no such link. One that sleeps to save power wakes for traffic.
  std::optional<bool> is_active(unsigned index) const {
    constexpr std::uint64_t awake = 1;
    constexpr std::uint64_t asleep = 2;
    const auto enabled = ask<int>(nvml_.nvmlDeviceGetNvLinkState, index);
    if (enabled.value_or(0) != 0) return true;
    if (!enabled && index >= field(Field::link_count).value_or(0)) return std::nullopt;
    const auto state = field(Field::link_state, index);
    if (state) return *state == awake || *state == asleep;
    return enabled ? std::optional(false) : std::nullopt;
  }

  NvLink read_nvlink(unsigned index, bool active) const {
    NvLink link;
    link.index = static_cast<int>(index);
    link.active = active;
    if (!active) return link;

    auto megabytes = field(Field::link_speed, index);
    if (megabytes.value_or(0) == 0) megabytes = field(Field::link_speed_common);
    if (megabytes > 0U) link.gb_per_s = static_cast<double>(*megabytes) / 1000;
    const auto far = ask<nvml::FarEnd>(nvml_.nvmlDeviceGetNvLinkRemoteDeviceType, index);
    if (far == nvml::FarEnd::gpu) link.far_end = NvLink::End::gpu;
    if (far == nvml::FarEnd::nvswitch) link.far_end = NvLink::End::nvswitch;
    if (far == nvml::FarEnd::ibm_npu) link.far_end = NvLink::End::cpu;
    if (const auto pci = ask<nvml::PciInfo>(nvml_.nvmlDeviceGetNvLinkRemotePciInfo_v2, index)) {
      link.far_bus_id = canonical_bus_id(pci->bus_id.data());
    }
    return link;
  }

  /// Each generation has its own counters. The names are those that `nvidia-smi nvlink -e` leads to.
  void read_errors(NvLink& link) const {
    using enum nvml::ErrorCounter;
    const auto index = static_cast<unsigned>(link.index);
    for (const auto& [name, counter] : {std::pair("replay", replay),
                                        {"recovery", recovery},
                                        {"crc", flit_crc},
                                        {"data_crc", data_crc},
                                        {"ecc", ecc}}) {
      if (const auto count = ask<unsigned long long>(nvml_.nvmlDeviceGetNvLinkErrorCounter, index, counter)) {
        link.errors[name] = *count;
      }
    }
    for (const auto& [name, which] : {std::pair("replay", Field::replay_errors),
                                      {"recovery", Field::recovery_errors},
                                      {"crc", Field::crc_errors},
                                      {"recovery", Field::recoveries},
                                      {"malformed_packet", Field::malformed_packets},
                                      {"buffer_overrun", Field::buffer_overruns},
                                      {"rx", Field::receive_errors},
                                      {"local_link_integrity", Field::link_integrity_errors},
                                      {"symbol", Field::symbol_errors}}) {
      if (link.errors.contains(name)) continue;
      if (const auto count = field(which, index)) link.errors[name] = *count;
    }
  }

  const nvml::Library& nvml_;
  nvml::DeviceHandle handle_;
  std::string id_;
};

}  // namespace

std::map<std::string, NvLinkDomain> ask_nvlink_domains() {
  const nvml::Library library;
  std::map<std::string, NvLinkDomain> domains;
  unsigned count = 0;
  if (library.nvmlDeviceGetCount_v2(&count) != nvml::success) return domains;
  for (unsigned index = 0; index < count; ++index) {
    nvml::DeviceHandle handle = nullptr;
    if (library.nvmlDeviceGetHandleByIndex_v2(index, &handle) != nvml::success) continue;
    const Device device(library, handle, static_cast<int>(index));
    if (const auto domain = device.domain()) domains[device.uuid()] = *domain;
  }
  return domains;
}

Model ask_nvml(Survey survey) {
  const nvml::Library library;
  unsigned count = 0;
  if (const nvml::Result result = library.nvmlDeviceGetCount_v2(&count); result != nvml::success) {
    throw Error("counting the GPUs failed: " + library.describe(result));
  }

  Model model;
  std::vector<Device> devices;
  for (unsigned index = 0; index < count; ++index) {
    nvml::DeviceHandle handle = nullptr;
    if (const nvml::Result result = library.nvmlDeviceGetHandleByIndex_v2(index, &handle);
        result != nvml::success) {
      model.note(fmt::format("GPU{} cannot be read: {}", index, library.describe(result)));
      continue;
    }
    model.gpus.push_back(devices.emplace_back(library, handle, static_cast<int>(index)).read(survey));
    for (const NvLink& link : model.gpus.back().nvlinks) {
      if (link.far_end == NvLink::End::nvswitch) add_nvswitch(model, link.far_bus_id);
    }
  }
  for (const Device& src : devices) {
    for (const Device& dst : devices) {
      if (&src != &dst) model.pairs[{src.id(), dst.id()}] = src.way_to(dst);
    }
  }
  return model;
}

}  // namespace peerlane::topology
