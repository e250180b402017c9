#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "peerlane/export.hpp"
#include "peerlane/gpu_route.hpp"
#include "peerlane/hardware.hpp"
#include "peerlane/routing.hpp"

namespace peerlane {

namespace topology {
struct Access;
struct Model;
}  // namespace topology

/// A machine: its GPUs and NICs, and how they are joined. A value, and cheap to copy.
///
/// A device is named by its id ("GPU0", "NIC1"), its bus id, its UUID, a NIC's name or interface, a GPU's
/// bare number ("0" is "GPU0"), or "cuda:N". That last goes by `Gpu::cuda_index` in a discovered topology,
/// saved or not, and is "GPUN" in any other. A name that fits no device throws `std::invalid_argument`.
class PEERLANE_API Topology {
 public:
  /// What a tool printed or wrote, in any of the formats that `load` takes.
  struct Dump {
    std::string text;
    std::string name = "the text";  ///< For messages.
  };

  /// A machine of which nothing is known.
  Topology();

  /// This machine, read afresh, with what `measure_bandwidth` has found in this process. What is missing,
  /// be it the driver, NVML or sysfs, leaves its facts unknown and a line in `notes`. Initialises the
  /// driver, and creates no CUDA context.
  static Topology discover();

  /// Reads the output of `nvidia-smi topo -m`, `topo -p2p`, `nvlink -s` or `nvlink -e`, NCCL's or hwloc's
  /// XML, or what `save` wrote, telling which by the content. Several dumps of one machine combine.
  /// Throws `Error` if a file cannot be opened, and `std::invalid_argument`, with the line and the cause,
  /// if it cannot be understood or contradicts another.
  static Topology load(const std::filesystem::path& path);
  static Topology load(std::span<const std::filesystem::path> paths);

  /// Like `load`, for what is in memory already.
  static Topology parse(std::string_view text);
  static Topology parse(std::span<const Dump> dumps);

  /// Everything known, measurements included. `parse` reads it back.
  std::string to_json() const;

  /// Writes `to_json`. An existing file is replaced whole or not at all.
  void save(const std::filesystem::path& path) const;

  const std::vector<Gpu>& gpus() const;
  const std::vector<Nic>& nics() const;
  /// Devices that a dump places without saying what they are. Their ids are their bus ids.
  const std::vector<PciDevice>& unidentified() const;
  const std::vector<Switch>& switches() const;
  const std::vector<NumaNode>& numa_nodes() const;
  /// What could not be read, or was passed over, and why.
  const std::vector<std::string>& notes() const;

  /// The GPU, NIC or unidentified device of that name.
  const PciDevice& device(std::string_view name) const;

  /// Null if no GPU, or no NIC, has that name.
  const Gpu* find_gpu(std::string_view name) const;
  const Nic* find_nic(std::string_view name) const;

  Link link(std::string_view src, std::string_view dst) const;

  /// The estimate for copies between a GPU or a NIC and the host's memory.
  std::optional<Bandwidth> host_bandwidth(std::string_view device) const;

  /// The nominal rates of a GPU's active NVLinks, one way, added up.
  std::optional<double> nvlink_gb_per_s(std::string_view gpu) const;

  /// The best way for `size` bytes from one GPU to another, as this topology alone tells. Peer access counts
  /// as working unless it is known not to. `run_size` is the length of the contiguous runs, if there are
  /// several.
  GpuRoute route(std::string_view src, std::string_view dst, std::uint64_t size = std::uint64_t{64} << 20,
                 const Routing& routing = {}, std::optional<std::uint64_t> run_size = {}) const;

  /// Of equally wide ones, the one with the fewest hops. Nothing if no chain of peer links joins the two.
  std::optional<WidestPath> widest_path(std::string_view src, std::string_view dst,
                                        const Routing& routing = {}) const;

  /// Of equally near ones, the fastest; GPUs that have the same choice take turns. Nothing if there is no
  /// NIC.
  std::optional<NearestNic> nearest_nic(std::string_view gpu) const;

  /// Replaces any earlier measurement of the same GPUs, route and directions. From here on `link` gives a
  /// one-way measurement of the direct or the staged route in place of the estimate.
  void record(Measurement measurement);
  const std::vector<Measurement>& measurements() const;

  friend PEERLANE_API bool operator==(const Topology& a, const Topology& b);

 private:
  friend struct topology::Access;

  explicit Topology(topology::Model model);

  std::shared_ptr<const topology::Model> model_;
};

}  // namespace peerlane
