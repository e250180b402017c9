// A stand-in for NVML, which describes the same machine as the driver beside it. The toolkit need not have
// nvml.h, so this is written against peerlane's own declarations.

#include "cuda/nvml.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <span>

#include "chassis.hpp"
#include "faults.hpp"

using namespace peerlane::cuda::nvml;
using namespace peerlane::sim;
using Fault = Faults::Kind;

namespace {

constexpr Result uninitialised = 1;
constexpr Result insufficient_size = 7;
constexpr Result version_mismatch = 25;
constexpr Result unknown_error = 999;

constexpr unsigned full_width = 16;
constexpr unsigned long long counted_errors = 1234;

struct State {
  std::mutex lock;
  unsigned users = 0;
  unsigned error_queries = 0;
  Chassis chassis;
  Faults faults;
};

State& state() {
  static auto* const instance = new State;
  return *instance;
}

const Chassis& chassis() { return state().chassis; }

struct Refusal {
  Result result;
};

void require(bool condition, Result otherwise = invalid_argument) {
  if (!condition) throw Refusal{otherwise};
}

template <class T>
T& pointee(T* pointer) {
  require(pointer != nullptr);
  return *pointer;
}

Result result_of(const std::function<void()>& body) {
  try {
    body();
    return success;
  } catch (const Refusal& refusal) {
    return refusal.result;
  }
}

/// Honours PEERLANE_SIM_FAIL, as the driver does.
void fail_if_asked(std::string_view name) {
  const char* calls = std::getenv("PEERLANE_SIM_FAIL");
  for (const std::string& entry : split(calls != nullptr ? calls : "", ',')) {
    const std::vector<std::string> parts = split(entry, ':');
    if (!parts.empty() && parts[0] == name)
      throw Refusal{parts.size() > 1 ? std::stoi(parts[1]) : unknown_error};
  }
}

Result call(const char* name, const std::function<void()>& body) {
  const std::scoped_lock locked(state().lock);
  return result_of([&] {
    require(state().users > 0, uninitialised);
    fail_if_asked(name);
    body();
  });
}

int index_of(DeviceHandle device) {
  const std::uintptr_t index = reinterpret_cast<std::uintptr_t>(device) - 1;
  require(index < chassis().slots.size());
  return static_cast<int>(index);
}

const Slot& slot_of(DeviceHandle device) { return chassis().slots[index_of(device)]; }

/// Runs a call that has one result about one GPU.
template <class T, class Read>
Result answer(const char* name, DeviceHandle device, T* out, Read read) {
  return call(name, [&] { pointee(out) = read(index_of(device)); });
}

Result refuse(const char* name, DeviceHandle device) {
  return call(name, [&] {
    index_of(device);
    throw Refusal{not_supported};
  });
}

void write_text(const std::string& text, char* out, unsigned capacity) {
  require(text.size() < capacity, insufficient_size);
  std::snprintf(&pointee(out), capacity, "%s", text.c_str());
}

PciInfo pci_info(PciAddress address) {
  PciInfo info{.domain = static_cast<unsigned>(address.domain), .bus = static_cast<unsigned>(address.bus)};
  std::snprintf(info.legacy_bus_id.data(), info.legacy_bus_id.size(), "%04X:%02X:00.0", info.domain & 0xffff,
                info.bus & 0xff);
  std::snprintf(info.bus_id.data(), info.bus_id.size(), "%08X:%02X:00.0", info.domain, info.bus);
  return info;
}

void write_mask(unsigned long bits, unsigned long* words, unsigned count) {
  require(words != nullptr && count > 0);
  std::fill_n(words, count, 0);
  words[0] = bits;
}

Ancestor common_ancestor(const Slot& a, const Slot& b) {
  if (a.inner_switch != 0 && a.inner_switch == b.inner_switch) return Ancestor::one_switch;
  if (a.outer_switch != 0 && a.outer_switch == b.outer_switch) return Ancestor::switches;
  if (a.host_bridge == b.host_bridge) return Ancestor::host_bridge;
  return a.socket == b.socket ? Ancestor::node : Ancestor::system;
}

PeerStatus peer_status(int a, int b, PeerCapability capability) {
  if (!chassis().reaches(a, chassis().home(b))) return PeerStatus::chipset;
  const bool needs_nvlink = capability == PeerCapability::nvlink || capability == PeerCapability::atomics;
  return needs_nvlink && !chassis().joined_by_nvlink(a, b) ? PeerStatus::not_supported : PeerStatus::ok;
}

/// One end of an NVLink.
class Port {
 public:
  Port(int gpu, unsigned number) : gpu_(gpu), number_(static_cast<int>(number)) {
    require(!chassis().slots[gpu].links.empty(), not_supported);
    require(number < chassis().slots[gpu].links.size());
  }

  [[nodiscard]] bool is_up() const { return !state().faults.has(Fault::dead_link, gpu_, number_); }
  [[nodiscard]] unsigned long long errors() const {
    return state().faults.has(Fault::link_errors, gpu_, number_) ? counted_errors : 0;
  }
  [[nodiscard]] const NvLink& trained() const {
    require(is_up(), not_supported);
    return chassis().slots[gpu_].links[number_];
  }

 private:
  int gpu_;
  int number_;
};

bool has_new_counters() { return chassis().nvlink_generation >= 5; }

/// The driver writes only as many bytes as the type has.
void read_field(int gpu, FieldValue& field) {
  const auto small = [&](std::size_t value) {
    field.type = ValueType::u32;
    field.value = (field.value & ~std::uint64_t{UINT32_MAX}) | value;
  };
  const auto counter = [&](bool is_new, bool counts) {
    require(is_new == has_new_counters(), not_supported);
    const Port port(gpu, field.scope);
    field.type = ValueType::u64;
    field.value = counts ? port.errors() : 0;
  };
  const std::vector<NvLink>& links = chassis().slots[gpu].links;
  require(!links.empty(), not_supported);
  switch (field.field) {
    case Field::link_count:
      return small(links.size());
    case Field::links_to_switches:
      return small(std::ranges::count_if(links, &NvLink::to_switch));
    case Field::link_speed_common:
      return small(chassis().nvlink_mb_per_s);
    case Field::link_speed:
      require(Port(gpu, field.scope).is_up(), not_supported);
      return small(chassis().nvlink_mb_per_s);
    case Field::link_state:
      return small(Port(gpu, field.scope).is_up() ? 1 : 0);
    case Field::replay_errors:
    case Field::recovery_errors:
    case Field::crc_errors:
      return counter(false, field.field == Field::crc_errors);
    case Field::malformed_packets:
    case Field::buffer_overruns:
    case Field::receive_errors:
    case Field::link_integrity_errors:
    case Field::recoveries:
    case Field::symbol_errors:
      return counter(true, field.field == Field::symbol_errors);
    default:
      throw Refusal{not_supported};
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// A definition whose parameters differ from the product's then does not compile.
#define PEERLANE_SIM_DECLARE(name, ...) Result name(__VA_ARGS__);
PEERLANE_NVML_FUNCTIONS(PEERLANE_SIM_DECLARE)

const char* nvmlErrorString(Result result) {
  switch (result) {
    case success:
      return "no error";
    case uninitialised:
      return "NVML is not initialised";
    case invalid_argument:
      return "an argument is not valid";
    case not_supported:
      return "not supported";
    default:
      return "unknown error";
  }
}

Result nvmlInit_v2() {
  const std::scoped_lock locked(state().lock);
  return result_of([] {
    fail_if_asked("nvmlInit_v2");
    if (state().users++ > 0) return;
    state().chassis = Chassis::from_environment();
    state().faults = Faults::from_environment();
  });
}

Result nvmlShutdown() {
  return call(__func__, [] { --state().users; });
}

Result nvmlDeviceGetCount_v2(unsigned* count) {
  return call(__func__, [&] { pointee(count) = chassis().gpu_count(); });
}

Result nvmlDeviceGetHandleByIndex_v2(unsigned index, DeviceHandle* device) {
  return call(__func__, [&] {
    require(index < chassis().slots.size());
    pointee(device) = reinterpret_cast<DeviceHandle>(std::uintptr_t{index} + 1);
  });
}

Result nvmlDeviceGetName(DeviceHandle device, char* name, unsigned capacity) {
  return call(__func__, [&] {
    index_of(device);
    write_text(chassis().model, name, capacity);
  });
}

Result nvmlDeviceGetUUID(DeviceHandle device, char* uuid, unsigned capacity) {
  return call(__func__, [&] { write_text(chassis().uuid_text(index_of(device)), uuid, capacity); });
}

Result nvmlDeviceGetPciInfo_v3(DeviceHandle device, PciInfo* info) {
  return answer(__func__, device, info, [](int gpu) { return pci_info(gpu_address(gpu)); });
}

Result nvmlDeviceGetMemoryInfo(DeviceHandle device, Memory* memory) {
  return answer(__func__, device, memory, [](int) { return Memory{gpu_memory, gpu_memory, 0}; });
}

Result nvmlDeviceGetCudaComputeCapability(DeviceHandle device, int* major, int* minor) {
  return call(__func__, [&] {
    index_of(device);
    pointee(major) = chassis().compute_major;
    pointee(minor) = chassis().compute_minor;
  });
}

// The link of an idle GPU slows down to save power, but keeps its width.
Result nvmlDeviceGetCurrPcieLinkGeneration(DeviceHandle device, unsigned* generation) {
  return answer(__func__, device, generation, [](int) { return 1; });
}

Result nvmlDeviceGetMaxPcieLinkGeneration(DeviceHandle device, unsigned* generation) {
  return answer(__func__, device, generation, [](int) { return chassis().pcie_generation; });
}

Result nvmlDeviceGetCurrPcieLinkWidth(DeviceHandle device, unsigned* width) {
  return answer(__func__, device, width,
                [](int gpu) { return state().faults.has(Fault::narrow, gpu) ? full_width / 4 : full_width; });
}

Result nvmlDeviceGetMaxPcieLinkWidth(DeviceHandle device, unsigned* width) {
  return answer(__func__, device, width, [](int) { return full_width; });
}

// Each socket has 16 cores, and is one NUMA node.
Result nvmlDeviceGetCpuAffinity(DeviceHandle device, unsigned count, unsigned long* cores) {
  return call(__func__, [&] { write_mask(0xffffUL << 16 * slot_of(device).socket, cores, count); });
}

Result nvmlDeviceGetMemoryAffinity(DeviceHandle device, unsigned count, unsigned long* nodes,
                                   unsigned scope) {
  return call(__func__, [&] {
    require(scope <= 1);
    write_mask(1UL << slot_of(device).socket, nodes, count);
  });
}

Result nvmlDeviceGetMigMode(DeviceHandle device, unsigned*, unsigned*) { return refuse(__func__, device); }

Result nvmlDeviceGetTopologyCommonAncestor(DeviceHandle a, DeviceHandle b, Ancestor* ancestor) {
  return call(__func__, [&] {
    pointee(ancestor) = a == b ? Ancestor::board : common_ancestor(slot_of(a), slot_of(b));
  });
}

Result nvmlDeviceGetP2PStatus(DeviceHandle a, DeviceHandle b, PeerCapability capability, PeerStatus* status) {
  return answer(__func__, a, status, [&](int gpu) { return peer_status(gpu, index_of(b), capability); });
}

Result nvmlDeviceGetNvLinkState(DeviceHandle device, unsigned link, int* active) {
  return answer(__func__, device, active, [&](int gpu) { return Port(gpu, link).is_up() ? 1 : 0; });
}

Result nvmlDeviceGetNvLinkRemoteDeviceType(DeviceHandle device, unsigned link, FarEnd* type) {
  return answer(__func__, device, type, [&](int gpu) {
    return Port(gpu, link).trained().to_switch ? FarEnd::nvswitch : FarEnd::gpu;
  });
}

// The switches of an NVLink domain are in trays of their own, on no PCI bus of this machine.
Result nvmlDeviceGetNvLinkRemotePciInfo_v2(DeviceHandle device, unsigned link, PciInfo* info) {
  return answer(__func__, device, info, [&](int gpu) {
    const NvLink far = Port(gpu, link).trained();
    require(chassis().clique == 0, not_supported);
    return pci_info(far.to_switch ? switch_address(far.far_end) : gpu_address(far.far_end));
  });
}

Result nvmlDeviceGetNvLinkErrorCounter(DeviceHandle device, unsigned link, ErrorCounter counter,
                                       unsigned long long* count) {
  return answer(__func__, device, count, [&](int gpu) {
    const Port port(gpu, link);
    ++state().error_queries;
    require(!has_new_counters(), not_supported);
    return counter == ErrorCounter::flit_crc ? port.errors() : 0;
  });
}

Result nvmlDeviceGetFieldValues(DeviceHandle device, int count, FieldValue* fields) {
  return call(__func__, [&] {
    const int gpu = index_of(device);
    require(count > 0 && fields != nullptr);
    for (FieldValue& field : std::span(fields, count))
      field.result = result_of([&] { read_field(gpu, field); });
  });
}

// Behind the switches of one machine it completes too, with a cluster of all zeros.
Result nvmlDeviceGetGpuFabricInfoV(DeviceHandle device, FabricInfo* info) {
  return call(__func__, [&] {
    const bool switched = std::ranges::any_of(slot_of(device).links, &NvLink::to_switch);
    require(pointee(info).version == FabricInfo{}.version, version_mismatch);
    require(chassis().compute_major >= 9, not_supported);
    *info = {.clique = static_cast<unsigned>(chassis().clique)};
    if (switched) info->state = FabricInfo::completed;
    if (chassis().clique != 0) info->cluster = {0x51, 'd', 'o', 'm', 'a', 'i', 'n'};
  });
}

/// How often `nvmlDeviceGetNvLinkErrorCounter` has been asked.
unsigned peerlane_sim_error_queries() {
  const std::scoped_lock locked(state().lock);
  return state().error_queries;
}

}  // extern "C"
#pragma GCC visibility pop
