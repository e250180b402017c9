// hwloc's XML, versions 1 to 3. libhwloc itself reads no version newer than its own, and trusts its input.

#include <algorithm>
#include <bitset>
#include <cmath>
#include <iterator>
#include <numeric>

#include "topology/generation.hpp"
#include "topology/infer.hpp"
#include "topology/reading.hpp"
#include "topology/xml.hpp"

namespace peerlane::topology {
namespace {

std::string_view text_of(pugi::xml_node node, const char* attribute) {
  return node.attribute(attribute).value();
}

std::string info_of(pugi::xml_node object, const char* name) {
  return plain(text_of(object.find_child_by_attribute("info", "name", name), "value"));
}

using CpuSet = std::bitset<max_cpus>;

CpuSet set_of(std::span<const int> cpus) {
  CpuSet set;
  for (const int cpu : cpus) set.set(cpu);
  return set;
}

/// The numbers or names in all the children of that name, which hwloc cuts into lines.
std::vector<std::string_view> list_in(pugi::xml_node parent, const char* name) {
  std::vector<std::string_view> items;
  for (const pugi::xml_node part : parent.children(name)) {
    for (const std::string_view line : split(part.child_value(), '\n')) {
      std::ranges::copy_if(split(line, ' '), std::back_inserter(items),
                           [](auto item) { return !item.empty(); });
    }
  }
  return items;
}

class HwlocReader {
 public:
  explicit HwlocReader(const Xml& xml)
      : xml_(xml), version_(number_in<int>(split(text_of(xml.root(), "version"), '.').front()).value_or(1)) {}

  Model read() {
    if (version_ > 3)
      xml_.reject(xml_.root(),
                  fmt::format("hwloc's format {} is too new; use 'lstopo --export-xml-flags v2'", version_));
    find_numa_nodes(xml_.root(), std::nullopt);
    read_children(xml_.root(), {});
    xml_.check_size(xml_.root(), model_);
    number_gpus(model_);
    for (const pugi::xml_node matrix : xml_.root().children()) {
      if (text_of(matrix, "name") == "NVLinkBandwidth") read_nvlinks(matrix);
    }
    prune_switches(model_);
    classify_by_tree(model_, homes_);
    return std::move(model_);
  }

 private:
  /// Where the walk has reached.
  struct Seat {
    pugi::xml_node cpus;  ///< The nearest group of them above.
    std::string parent;
    bool under_port = false;
  };

  /// What a group of CPUs tells of the devices that hang on it.
  struct Home {
    std::optional<int> numa_node;
    std::string cpus;
    std::string name;
  };

  struct End {
    NvLink::End kind = NvLink::End::unknown;
    std::string bus_id;
  };

  void find_numa_nodes(pugi::xml_node parent, std::optional<int> package) {
    xml_.check_depth(parent);
    for (const pugi::xml_node object : parent.children("object")) {
      const std::string_view type = text_of(object, "type");
      const auto index = number_after("", text_of(object, "os_index"));
      if (type == "NUMANode" && index && text_of(object, "subtype") != "GPUMemory") {
        const std::vector<int> cpus = bits_of_mask(text_of(object, "cpuset"));
        model_.numa_nodes.push_back(
            {*index, package, spell_ranges(cpus), number_in<std::uint64_t>(text_of(object, "local_memory"))});
        cpus_of_nodes_[*index] = set_of(cpus);
        xml_.check_size(object, model_);
      }
      find_numa_nodes(object, type == "Package" || type == "Socket" ? index : package);
    }
  }

  /// The whole of a machine of several nodes is no place.
  Home home_of(const Seat& seat) const {
    if (seat.cpus.empty()) return {};
    const std::vector<int> cpus = bits_of_mask(text_of(seat.cpus, "cpuset"));
    const CpuSet near = set_of(cpus);
    Home home;
    bool spans_nodes = false;
    for (const auto& [index, own] : cpus_of_nodes_) {
      if ((own & near).none()) continue;
      if (!home.numa_node) home.numa_node = index;
      spans_nodes = spans_nodes || own != cpus_of_nodes_.at(*home.numa_node);
    }
    if (spans_nodes && text_of(seat.cpus, "type") == "Machine") return {};
    if (spans_nodes) home.numa_node.reset();
    home.cpus = spell_ranges(cpus);
    home.name = home.numa_node ? fmt::format("node {}", *home.numa_node) : "CPUs " + home.cpus;
    return home;
  }

  void read_children(pugi::xml_node parent, const Seat& seat) {
    for (const pugi::xml_node object : parent.children("object")) {
      const std::string_view type = text_of(object, "type");
      xml_.check_size(object, model_);
      if (type == "Bridge") {
        read_bridge(object, seat);
      } else if (type == "PCIDev") {
        read_device(object, seat);
      } else if (!object.child("object").empty()) {
        if (type == "Package") ends_[text_of(object, "gp_index")].kind = NvLink::End::cpu;
        read_children(object, object.attribute("cpuset").empty() ? seat : Seat{object, {}});
      }
    }
  }

  PciDevice placed_at(const Seat& seat) const {
    PciDevice device;
    device.parent = seat.parent;
    device.numa_node = home_of(seat).numa_node;
    return device;
  }

  PciDevice device_of(pugi::xml_node object, const Seat& seat) const {
    PciDevice device = placed_at(seat);
    device.bus_id = xml_.bus_id(object, "pci_busid");
    if (const auto rate = number_in<double>(text_of(object, "pci_link_speed")); rate > 0 && rate < 1e4) {
      device.pcie.gb_per_s = rate;
    }
    return device;
  }

  /// Below a host bridge, bridges alternate: a port, the switch in that port, a port of that switch.
  void read_bridge(pugi::xml_node bridge, Seat seat) {
    if (text_of(bridge, "bridge_type").starts_with('0')) {
      seat.parent = add_switch(model_, {placed_at(seat), Switch::Kind::host_bridge});
      seat.under_port = false;
    } else {
      if (seat.under_port) seat.parent = add_switch(model_, {device_of(bridge, seat), Switch::Kind::pcie});
      seat.under_port = !seat.under_port;
    }
    read_children(bridge, seat);
  }

  void read_device(pugi::xml_node object, const Seat& seat) {
    // Such as "0302 [10de:20b0] [10de:134f] a1": the class, then the vendor and the device.
    const std::string_view type = text_of(object, "pci_type");
    const bool is_nvidia = type.substr(std::min<std::size_t>(type.size(), 4)).starts_with(" [10de:");
    const bool is_gpu = is_nvidia && type.starts_with("03");
    const bool is_nvswitch =
        (is_nvidia && type.starts_with("0680")) || text_of(object, "subtype") == "NVSwitch";
    if (!is_gpu && !is_nvswitch && !type.starts_with("02")) return;

    const PciDevice device = device_of(object, seat);
    const Home home = home_of(seat);
    if (!homes_.emplace(device.bus_id, home.name).second) {
      xml_.reject(object, fmt::format("{} is listed twice", device.bus_id));
    }
    if (is_gpu) {
      read_gpu(object, device, home);
    } else if (is_nvswitch) {
      ends_[text_of(object, "gp_index")] = {NvLink::End::nvswitch, device.bus_id};
      add_switch(model_, {device, Switch::Kind::nvswitch});
    } else {
      read_nic(object, device);
    }
  }

  void read_gpu(pugi::xml_node object, const PciDevice& device, const Home& home) {
    Gpu gpu;
    static_cast<PciDevice&>(gpu) = device;
    gpu.name = info_of(object, "PCIDevice");
    gpu.cpus = home.cpus;
    ends_[text_of(object, "gp_index")] = {NvLink::End::gpu, gpu.bus_id};
    for (const pugi::xml_node child : object.children("object")) {
      ends_[text_of(child, "gp_index")] = {NvLink::End::gpu, gpu.bus_id};
      if (const auto number = number_after("nvml", text_of(child, "name"));
          number && find_by(model_.gpus, &Gpu::id, gpu_id(*number)) == nullptr) {
        gpu.id = gpu_id(*number);
      }
      if (const auto model = info_of(child, "GPUModel"); !model.empty()) gpu.name = model;
      if (const auto uuid = info_of(child, "NVIDIAUUID"); !uuid.empty()) gpu.uuid = canonical_uuid(uuid);
      const std::string size = info_of(child, "CUDAGlobalMemorySize");
      if (const auto kib = number_in<std::uint64_t>(size.substr(0, size.find('K'))))
        gpu.memory_bytes = *kib * 1024;
    }
    model_.gpus.push_back(std::move(gpu));
  }

  void read_nic(pugi::xml_node object, const PciDevice& device) {
    Nic nic;
    static_cast<PciDevice&>(nic) = device;
    nic.id = fmt::format("NIC{}", model_.nics.size());
    for (const pugi::xml_node child : object.children("object")) {
      // Version 3 made the type a set of bits.
      const int type = child.attribute("osdev_type").as_int();
      const bool is_rdma = version_ < 3 ? type == 3 : (type & 32) != 0;
      const bool is_interface = version_ < 3 ? type == 2 : (type & 16) != 0;
      std::string& name = is_rdma ? nic.name : nic.interface;
      if ((is_rdma || is_interface) && name.empty()) name = plain(text_of(child, "name"));
    }
    if (!nic.name.empty() || !nic.interface.empty()) nic.rdma = !nic.name.empty();
    if (nic.name.empty()) nic.name = nic.interface;
    model_.nics.push_back(std::move(nic));
  }

  /// The matrix has MB/s between GPUs, NVSwitches and CPUs, and not the number of links.
  void read_nvlinks(pugi::xml_node matrix) {
    std::vector<End> ends;
    for (const std::string_view index : list_in(matrix, "indexes"))
      ends.push_back(ends_[index.substr(index.find(':') + 1)]);
    std::vector<double> rates;
    for (const std::string_view value : list_in(matrix, "u64values")) {
      const auto megabytes = number_in<std::uint32_t>(value);
      if (!megabytes) xml_.reject(matrix, fmt::format("'{}' is no NVLink bandwidth", os::printable(value)));
      rates.push_back(*megabytes / 1000.0);
    }
    if (rates.size() != ends.size() * ends.size()) {
      xml_.reject(matrix,
                  fmt::format("the NVLink matrix has {} values for {} objects", rates.size(), ends.size()));
    }
    for (std::size_t row = 0; row < ends.size(); ++row) {
      rates[row * ends.size() + row] = 0;
      if (Gpu* gpu = find_by(model_.gpus, &Gpu::bus_id, ends[row].bus_id)) {
        add_nvlinks(*gpu, ends, std::span(rates).subspan(row * ends.size(), ends.size()));
      }
    }
  }

  static void add_nvlinks(Gpu& gpu, std::span<const End> ends, std::span<const double> rates) {
    // hwloc counts 20 GB/s for a link of the first generation, 50 for one of the fifth if it knows that
    // generation, and 25 for any other.
    const Generation* generation = generation_of(gpu);
    const auto all_multiples_of = [&](double unit) {
      return std::ranges::all_of(rates, [&](double rate) { return std::fmod(rate, unit) == 0; });
    };
    double unit = 25;
    if (generation != nullptr ? generation->nvlink_gb_per_s == 20 : !all_multiples_of(25)) unit = 20;
    if (std::accumulate(rates.begin(), rates.end(), 0.0) > 18 * 25 && generation != nullptr &&
        generation->nvlink_gb_per_s >= 50) {
      unit = 50;
    }
    for (std::size_t far = 0; far < ends.size(); ++far) {
      for (long count = std::lround(rates[far] / unit); count > 0 && gpu.nvlinks.size() < max_nvlinks;
           --count) {
        NvLink& link = nvlink_of(gpu, static_cast<int>(gpu.nvlinks.size()));
        link.active = true;
        link.far_end = ends[far].kind;
        link.far_bus_id = ends[far].bus_id;
        if (generation == nullptr) link.gb_per_s = unit;
      }
    }
  }

  const Xml& xml_;
  int version_;
  Model model_;
  std::map<int, CpuSet> cpus_of_nodes_;
  std::map<std::string, std::string> homes_;
  std::map<std::string_view, End> ends_;  ///< By hwloc's number for the object.
};

}  // namespace

Reading read_hwloc_xml(std::string_view xml, const Place& start) {
  return {.kind = Reading::Kind::hwloc, .place = start, .model = HwlocReader(Xml(xml, start)).read()};
}

}  // namespace peerlane::topology
