// Dumps in every format, and all that is worked out from them. A form feed parts one dump from the next.

#include <algorithm>
#include <stdexcept>

#include "fuzz/target.hpp"
#include "topology/dumps.hpp"
#include "topology/spelling.hpp"

namespace peerlane::fuzz {
namespace {

/// The checks take the square of it.
constexpr std::size_t most_devices = 12;

std::vector<const PciDevice*> devices_of(const Topology& machine) {
  std::vector<const PciDevice*> all;
  for (const PciDevice& device : machine.gpus()) all.push_back(&device);
  for (const PciDevice& device : machine.nics()) all.push_back(&device);
  for (const PciDevice& device : machine.unidentified()) all.push_back(&device);
  return all;
}

void check_text(const Topology& machine) {
  for (const PciDevice* device : devices_of(machine)) {
    require_printable(device->id + device->name + device->bus_id + device->parent);
    require(machine.device(device->id).id == device->id, "an id names its own device");
  }
  for (const Gpu& gpu : machine.gpus()) require_printable(gpu.uuid + gpu.cpus);
  for (const Nic& nic : machine.nics()) require_printable(nic.interface);
  for (const NumaNode& node : machine.numa_nodes()) require_printable(node.cpus);
  for (const std::string& note : machine.notes()) require_printable(note);
}

void check_switches(const Topology& machine) {
  const std::vector<Switch>& all = machine.switches();
  for (auto each = all.begin(); each != all.end(); ++each) {
    require(each->parent.empty() || std::ranges::find(all.begin(), each, each->parent, &Switch::id) != each,
            "the switches form a tree");
  }
}

void check_routes(const Topology& machine, const std::string& src, const std::string& dst) {
  const auto joins = [&](const std::vector<std::string>& hops) {
    return hops.front() == src && hops.back() == dst;
  };
  const GpuRoute route = machine.route(src, dst, std::uint64_t{1} << 30);
  require(joins(route.hops) && route.steps.size() + 1 == route.hops.size(), "a route joins its ends");
  require(!route.seconds || *route.seconds > 0, "a copy takes time");
  require_printable(route.method);
  for (const std::string& reason : route.reasons) require_printable(reason);
  const std::optional<WidestPath> widest = machine.widest_path(src, dst);
  require(widest ? joins(widest->hops) : route.kind == RouteKind::staged, "peer links make a path");
}

}  // namespace

void try_input(std::string_view input) {
  const std::vector<std::string_view> texts = topology::split(input, '\f');
  Topology machine;
  if (!accepts<std::invalid_argument>([&] {
        machine = test::combined({texts.begin(), texts.begin() + std::min<int>(texts.size(), 3)});
      }))
    return;
  check_text(machine);
  check_switches(machine);
  if (devices_of(machine).size() > most_devices) return;

  const std::string json = machine.to_json();
  require(Topology::parse(json) == machine, "the JSON keeps everything:\n" + json);
  const std::vector<Gpu>& gpus = machine.gpus();
  if (gpus.empty()) return;
  check_routes(machine, gpus.front().id, gpus.back().id);
  check_routes(machine, gpus[gpus.size() / 2].id, gpus.front().id);
}

std::vector<std::string> seeds() {
  using namespace test;
  const std::string status =
      link_status(0, "NVIDIA A100", {"25 GB/s", "<inactive>"}) +
      link_status(1, "NVIDIA A100", {"CRC Errors: 3", "Remote Device 0000:07:00.0: Link 2"});
  const std::string peers = "$ nvidia-smi topo -p2p r\n" + uniform_matrix(2, "CNS");
  const std::string nvlinks_in_hwloc =
      replaced(bridged_hwloc(), "</topology>", R"(<distances2hetero name="NVLinkBandwidth">
<indexes>OSDev:60 OSDev:61</indexes><u64values>0 300000 300000 0</u64values></distances2hetero></topology>)");
  const std::string by_hand = R"({"format": "peerlane-topology", "version": 1, "discovered": true,
"gpus": [{"id": "GPU0", "parent": "b", "mig": false, "cuda_index": 0}, {"id": "GPU1", "nvlink_domain": {"cluster": "c"}}],
"nics": [{"id": "NIC0", "gb_per_s": 50}], "notes": ["a note"],
"switches": [{"id": "a", "bus_id": "1", "kind": "host_bridge"}, {"id": "b", "bus_id": "2", "parent": "a"}],
"links": {"GPU0": {"GPU1": {"class": "SYS", "read_fault": "corrupt"}, "NIC0": {"class": "PIX"}}},
"measurements": [{"src": "0", "dst": "1", "route": "staged", "nbytes": 8, "gb_per_s": 9.5}]})";
  std::string wide = "\xff\xfe";
  for (const char c : uniform_matrix(2, "PIX")) wide += {c, '\0'};
  return {bridged_matrix(),
          bridged_nccl(),
          nvlinks_in_hwloc,
          status,
          peers,
          by_hand,
          wide,
          uniform_matrix(3, "NV18"),
          combined({uniform_matrix(2, "NV2"), status}).to_json(),
          bridged_matrix() + '\f' + bridged_nccl(),
          status + '\f' + peers,
          by_hand + '\f' + uniform_matrix(2, "SYS")};
}

}  // namespace peerlane::fuzz
