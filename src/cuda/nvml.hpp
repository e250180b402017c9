#pragma once

// The part of NVML that peerlane uses, declared here and loaded at run time like the driver.

#include <array>
#include <cstdint>
#include <string>

namespace peerlane::cuda::nvml {

using Result = int;
using DeviceHandle = struct OpaqueDevice*;

constexpr Result success = 0;
constexpr Result invalid_argument = 2;
constexpr Result not_supported = 3;
constexpr Result not_found = 6;
constexpr Result function_not_found = 13;

constexpr unsigned max_links = 36;
constexpr unsigned text_size = 96;  ///< Enough for a name or a UUID.

struct PciInfo {
  std::array<char, 16> legacy_bus_id{};
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned device = 0;
  unsigned device_id = 0;
  unsigned subsystem_id = 0;
  std::array<char, 32> bus_id{};  ///< Such as "00000000:3B:00.0".
};

struct Memory {
  unsigned long long total = 0;
  unsigned long long free = 0;
  unsigned long long used = 0;
};

enum class Field : unsigned {
  link_speed_common = 90,  ///< In MB/s, like `link_speed`.
  link_count = 91,
  links_to_switches = 147,
  c2c_link_count = 170,
  // The rest take a link as their scope.
  replay_errors = 161,
  recovery_errors = 162,
  crc_errors = 163,
  link_speed = 164,
  link_state = 165,
  c2c_link_speed = 172,
  // NVLink 5 has these counters instead.
  malformed_packets = 206,
  buffer_overruns = 207,
  receive_errors = 208,
  link_integrity_errors = 211,
  recoveries = 215,
  symbol_errors = 221,
};

enum class ValueType : int { f64, u32, unsigned_long, u64, i64, i32, u16 };

struct FieldValue {
  Field field{};
  unsigned scope = 0;
  long long timestamp = 0;
  long long latency = 0;
  ValueType type{};
  Result result = not_supported;
  std::uint64_t value = 0;  ///< A union, of which `type` names the member.
};

/// Version 2. The call that has no version takes the members from `cluster` to `state`.
struct FabricInfo {
  static constexpr std::uint8_t completed = 3;

  unsigned version = sizeof(FabricInfo) | 2U << 24;
  std::array<std::uint8_t, 16> cluster{};
  Result status = success;
  unsigned clique = 0;
  std::uint8_t state = 0;
  unsigned health = 0;
};

enum class Ancestor : int {
  board = 0,
  one_switch = 10,
  switches = 20,
  host_bridge = 30,
  node = 40,
  system = 50
};
enum class PeerCapability : int { read, write, nvlink, atomics, pcie };
enum class PeerStatus : int { ok, chipset, gpu, topology, registry, not_supported, unknown };
enum class FarEnd : int { gpu = 0, ibm_npu = 1, nvswitch = 2, unknown = 0xff };
enum class ErrorCounter : int { replay, recovery, flit_crc, data_crc, ecc };

// Each entry is the exported symbol and its parameters.
#define PEERLANE_NVML_FUNCTIONS(X)                                                              \
  X(nvmlInit_v2, void)                                                                          \
  X(nvmlShutdown, void)                                                                         \
  X(nvmlDeviceGetCount_v2, unsigned*)                                                           \
  X(nvmlDeviceGetHandleByIndex_v2, unsigned, DeviceHandle*)                                     \
  X(nvmlDeviceGetName, DeviceHandle, char*, unsigned)                                           \
  X(nvmlDeviceGetUUID, DeviceHandle, char*, unsigned)                                           \
  X(nvmlDeviceGetPciInfo_v3, DeviceHandle, PciInfo*)                                            \
  X(nvmlDeviceGetMemoryInfo, DeviceHandle, Memory*)                                             \
  X(nvmlDeviceGetCudaComputeCapability, DeviceHandle, int*, int*)                               \
  X(nvmlDeviceGetCurrPcieLinkGeneration, DeviceHandle, unsigned*)                               \
  X(nvmlDeviceGetCurrPcieLinkWidth, DeviceHandle, unsigned*)                                    \
  X(nvmlDeviceGetMaxPcieLinkGeneration, DeviceHandle, unsigned*)                                \
  X(nvmlDeviceGetMaxPcieLinkWidth, DeviceHandle, unsigned*)                                     \
  X(nvmlDeviceGetCpuAffinity, DeviceHandle, unsigned, unsigned long*)                           \
  X(nvmlDeviceGetMemoryAffinity, DeviceHandle, unsigned, unsigned long*, unsigned)              \
  X(nvmlDeviceGetMigMode, DeviceHandle, unsigned*, unsigned*)                                   \
  X(nvmlDeviceGetTopologyCommonAncestor, DeviceHandle, DeviceHandle, Ancestor*)                 \
  X(nvmlDeviceGetP2PStatus, DeviceHandle, DeviceHandle, PeerCapability, PeerStatus*)            \
  X(nvmlDeviceGetNvLinkState, DeviceHandle, unsigned, int*)                                     \
  X(nvmlDeviceGetNvLinkRemoteDeviceType, DeviceHandle, unsigned, FarEnd*)                       \
  X(nvmlDeviceGetNvLinkRemotePciInfo_v2, DeviceHandle, unsigned, PciInfo*)                      \
  X(nvmlDeviceGetNvLinkErrorCounter, DeviceHandle, unsigned, ErrorCounter, unsigned long long*) \
  X(nvmlDeviceGetFieldValues, DeviceHandle, int, FieldValue*)                                   \
  X(nvmlDeviceGetGpuFabricInfoV, DeviceHandle, FabricInfo*)

/// NVML, initialised for as long as this lives. A function that the driver is too old to have returns
/// `function_not_found`.
class Library {
 public:
  /// Throws `Unsupported`, with the cause, if there is no NVML or it does not start.
  Library();
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library();

  /// NVML's own words for a result.
  std::string describe(Result result) const;

#define PEERLANE_DECLARE(name, ...) \
  Result (*name)(__VA_ARGS__) = nullptr;  // NOLINT(bugprone-macro-parentheses)
  PEERLANE_NVML_FUNCTIONS(PEERLANE_DECLARE)
#undef PEERLANE_DECLARE

 private:
  const char* (*error_string_)(Result) = nullptr;
};

}  // namespace peerlane::cuda::nvml
