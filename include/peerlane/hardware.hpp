#pragma once

// What a `Topology` is made of. An empty string or optional is a fact that could not be read.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "peerlane/export.hpp"
#include "peerlane/link_class.hpp"

namespace peerlane {

struct PcieLink {
  std::optional<int> generation;  ///< At present. An idle GPU lowers it.
  std::optional<int> width;
  std::optional<int> max_generation;
  std::optional<int> max_width;
  std::optional<double> gb_per_s;  ///< The nominal rate, which hwloc gives in place of the above.

  friend bool operator==(const PcieLink&, const PcieLink&) = default;
};

/// A device and its place in the machine.
struct PciDevice {
  std::string id;  ///< Unique in its topology, such as "GPU0" or "NIC2".
  std::string name;
  std::string bus_id;  ///< Such as "0000:3b:00.0".
  std::string parent;  ///< The id of the PCIe switch or host bridge above it.
  std::optional<int> numa_node;
  PcieLink pcie;

  friend bool operator==(const PciDevice&, const PciDevice&) = default;
};

/// One NVLink of a GPU.
struct NvLink {
  enum class End : std::uint8_t { unknown, gpu, nvswitch, cpu };

  int index = 0;
  std::optional<bool> active;
  End far_end = End::unknown;
  std::string far_bus_id;
  std::optional<double> gb_per_s;  ///< The nominal rate, one way.
  /// The counters that were read, zero or not: "replay", "recovery", "crc" and others.
  std::map<std::string, std::uint64_t> errors;

  friend bool operator==(const NvLink&, const NvLink&) = default;
};

/// GPUs with equal domains reach each other over NVLink, whichever machines they are in.
struct NvLinkDomain {
  std::string cluster;
  std::uint32_t clique = 0;

  friend bool operator==(const NvLinkDomain&, const NvLinkDomain&) = default;
};

struct ComputeCapability {
  int major = 0;
  int minor = 0;

  friend bool operator==(ComputeCapability, ComputeCapability) = default;
};

/// Its id has the number that `nvidia-smi` gives it.
struct Gpu : PciDevice {
  std::string uuid;  ///< Such as "GPU-5c0ffee0-...".
  /// The N of "cuda:N" in the process that discovered it, if that could see it.
  std::optional<int> cuda_index;
  std::optional<std::uint64_t> memory_bytes;
  std::optional<ComputeCapability> compute_capability;
  std::optional<bool> unified_addressing;
  std::optional<bool> mig;  ///< Whether it is split into MIG instances.
  std::string cpus;         ///< Those nearest to it, such as "0-31,64-95".
  std::vector<NvLink> nvlinks;
  /// True if it has NVLinks and none is active. A dump may say so without listing them.
  bool nvlinks_down = false;
  std::optional<NvLinkDomain> nvlink_domain;
  /// The nominal rate of the link to a Grace CPU, which then carries what PCIe would.
  std::optional<double> c2c_gb_per_s;

  friend bool operator==(const Gpu&, const Gpu&) = default;
};

/// Its name is that of its RDMA device, such as "mlx5_0", or else that of its interface.
struct Nic : PciDevice {
  std::string interface;  ///< Such as "eth0".
  std::optional<bool> rdma;
  std::optional<bool> gpudirect;
  std::optional<double> gb_per_s;  ///< The line rate, in gigabytes.

  friend bool operator==(const Nic&, const Nic&) = default;
};

struct Switch : PciDevice {
  enum class Kind : std::uint8_t { host_bridge, pcie, nvswitch };

  Kind kind = Kind::pcie;

  friend bool operator==(const Switch&, const Switch&) = default;
};

struct NumaNode {
  int index = 0;
  std::optional<int> package;  ///< The CPU socket.
  std::string cpus;
  std::optional<std::uint64_t> memory_bytes;

  friend bool operator==(const NumaNode&, const NumaNode&) = default;
};

/// What the driver says of one GPU's access to another's memory. It may say `ok` and be wrong.
enum class PeerStatus : std::uint8_t {
  unknown,
  ok,
  chipset_not_supported,
  gpu_not_supported,
  topology_not_supported,
  disabled_by_registry,
  not_supported,
};

/// One way, in units of 10^9 bytes a second.
struct Bandwidth {
  enum class Source : std::uint8_t {
    measured,
    estimated,  ///< From the kind of link, by what such links deliver elsewhere.
    assumed,    ///< An estimate for which the link's generation or width had to be assumed.
  };

  double gb_per_s = 0;
  Source source = Source::estimated;
  std::string basis;  ///< Such as "12 NVLinks of 25 GB/s".

  friend bool operator==(const Bandwidth&, const Bandwidth&) = default;
};

/// The way from one device to another.
struct Link {
  LinkClass link_class = LinkClass::unknown;
  /// The class that the pair would have without its NVLinks.
  LinkClass pcie_class = LinkClass::unknown;
  int nvlinks = 0;  ///< 0 also if the class is NVLink or NVSwitch and the number is unknown.
  /// Of a direct copy, if peer access works.
  std::optional<Bandwidth> bandwidth;
  /// Of a copy staged through the host. Only between GPUs.
  std::optional<Bandwidth> staged_bandwidth;
  /// Whether the first GPU may use the second's memory at all: what the driver says, or else the best of
  /// the statuses below.
  PeerStatus peer_access = PeerStatus::unknown;
  PeerStatus peer_read = PeerStatus::unknown;
  PeerStatus peer_write = PeerStatus::unknown;
  PeerStatus peer_atomics = PeerStatus::unknown;
  PeerStatus peer_nvlink = PeerStatus::unknown;
  PeerStatus peer_pcie = PeerStatus::unknown;

  friend bool operator==(const Link&, const Link&) = default;
};

/// How bytes get from one GPU to another.
enum class RouteKind : std::uint8_t {
  direct,  ///< By peer access, or within one GPU.
  relay,   ///< Through the memory of a third GPU.
  staged,  ///< Through the host's memory, or out through one NIC and in through another.
};

/// The speed of real copies from one GPU to another.
struct Measurement {
  std::string src;  ///< Any name that `Topology::device` takes. A topology stores the id.
  std::string dst;
  RouteKind route = RouteKind::direct;
  /// True if as much went the other way at the same time. `gb_per_s` is then the sum of both.
  bool both_ways = false;
  std::uint64_t nbytes = 0;  ///< Of each copy.
  double gb_per_s = 0;

  friend bool operator==(const Measurement&, const Measurement&) = default;
};

/// The class as `nvidia-smi` prints it: "NV12" wherever the number of NVLinks is known.
PEERLANE_API std::string to_string(const Link& link);

// The enumerator's own name.
PEERLANE_API std::string_view to_string(PeerStatus status);
PEERLANE_API std::string_view to_string(Bandwidth::Source source);
PEERLANE_API std::string_view to_string(NvLink::End end);
PEERLANE_API std::string_view to_string(RouteKind kind);
PEERLANE_API std::string_view to_string(Switch::Kind kind);

}  // namespace peerlane
