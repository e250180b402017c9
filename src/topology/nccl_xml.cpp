// NCCL's XML: a dump (NCCL_TOPO_DUMP_FILE), or the bare tree that clouds give as a hint (NCCL_TOPO_FILE).

#include <algorithm>
#include <array>

#include "topology/infer.hpp"
#include "topology/reading.hpp"
#include "topology/xml.hpp"

namespace peerlane::topology {
namespace {

std::optional<int> number_of(pugi::xml_node node, const char* attribute) {
  const auto number = number_in<int>(node.attribute(attribute).value());
  return number >= 0 ? number : std::nullopt;
}

/// NCCL records the most that a device and its port can do.
PcieLink pcie_of(pugi::xml_node pci) {
  constexpr std::array gigatransfers{2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0};
  PcieLink link;
  const auto speed = number_in<double>(split(pci.attribute("link_speed").value(), ' ').front());
  if (const auto* found = std::ranges::find(gigatransfers, speed); found != gigatransfers.end()) {
    link.max_generation = static_cast<int>(found - gigatransfers.begin()) + 1;
  }
  if (const auto width = number_of(pci, "link_width"); width > 0 && width <= 32) link.max_width = width;
  return link;
}

class NcclReader {
 public:
  explicit NcclReader(const Xml& xml) : xml_(xml) {}

  Model read() {
    const std::string_view host = xml_.root().child("cpu").attribute("host_hash").value();
    for (const pugi::xml_node cpu : xml_.root().children("cpu")) {
      if (const std::string_view hash = cpu.attribute("host_hash").value();
          hash.empty() || host.empty() || hash == host) {
        read_cpu(cpu);
      } else {
        model_.note("NCCL's dump has several machines of one NVLink domain; only the first was read");
      }
    }
    xml_.check_size(xml_.root(), model_);
    number_gpus(model_);
    prune_switches(model_);
    classify_by_tree(model_, homes_);
    return std::move(model_);
  }

 private:
  void read_cpu(pugi::xml_node cpu) {
    xml_.check_size(cpu, model_);
    PciDevice seat;
    seat.numa_node = number_of(cpu, "numaid");
    home_ = fmt::format("node {:.16}", plain(cpu.attribute("numaid").value()));
    cpus_ = spell_ranges(bits_of_mask(cpu.attribute("affinity").value()));
    if (seat.numa_node && find_by(model_.numa_nodes, &NumaNode::index, seat.numa_node) == nullptr) {
      model_.numa_nodes.push_back(
          {.index = *seat.numa_node, .package = {}, .cpus = cpus_, .memory_bytes = {}});
    }
    for (const pugi::xml_node pci : cpu.children("pci")) read_pci(pci, seat);
    read_nets(cpu, seat);
  }

  /// `seat` has the parent and the NUMA node of whatever is here.
  void read_pci(pugi::xml_node pci, PciDevice seat) {
    xml_.check_depth(pci);
    xml_.check_size(pci, model_);
    PciDevice device = seat;
    device.bus_id = xml_.bus_id(pci, "busid");
    device.pcie = pcie_of(pci);
    const std::string kind = lower(pci.attribute("class").value());
    const bool is_gpu = !pci.child("gpu").empty() || kind.starts_with("0x03");
    const bool is_nic = kind.starts_with("0x02");
    if (!homes_.emplace(device.bus_id, home_).second && (is_gpu || is_nic)) {
      xml_.reject(pci, fmt::format("{} is listed twice", device.bus_id));
    }

    if (is_gpu) {
      read_gpu(pci.child("gpu"), device);
    } else if (!pci.child("pci").empty()) {
      seat.parent = add_switch(model_, {device, Switch::Kind::pcie});
      for (const pugi::xml_node child : pci.children("pci")) read_pci(child, seat);
      read_nets(pci, seat);
    } else if (!pci.child("nic").child("net").empty()) {
      // In a virtual machine, NCCL may hang NICs on some other device.
      read_nets(pci, is_nic || kind.empty() ? device : seat);
    } else if (is_nic || !pci.child("nic").empty()) {
      add_nic(device);
    } else if (kind.empty() && find_by(model_.unidentified, &PciDevice::id, device.bus_id) == nullptr) {
      device.id = device.bus_id;
      model_.unidentified.push_back(device);
      model_.note("NCCL's file gives some devices no class, so it does not tell GPUs from NICs");
    }
  }

  void read_gpu(pugi::xml_node element, const PciDevice& device) {
    Gpu gpu;
    static_cast<PciDevice&>(gpu) = device;
    gpu.cpus = cpus_;
    if (const auto number = number_after("", element.attribute("dev").value());
        number && find_by(model_.gpus, &Gpu::id, gpu_id(*number)) == nullptr) {
      gpu.id = gpu_id(*number);
    }
    if (const auto sm = number_of(element, "sm"); sm > 0) gpu.compute_capability = {*sm / 10, *sm % 10};
    const pugi::xml_node c2c = element.child("c2c");
    if (const auto megabytes = number_of(c2c, "bw"), count = number_of(c2c, "count");
        megabytes > 0 && count > 0 && count <= max_nvlinks) {
      gpu.c2c_gb_per_s = *megabytes / 1000.0 * *count;
    }
    for (const pugi::xml_node nvlink : element.children("nvlink")) read_nvlinks(nvlink, gpu);
    if (element.empty())
      model_.note("NCCL's file is a hint, which lists no NVLinks: its classes are those of PCIe");
    model_.gpus.push_back(std::move(gpu));
  }

  void read_nvlinks(pugi::xml_node nvlink, Gpu& gpu) {
    xml_.check_size(nvlink, model_);
    const auto count = number_of(nvlink, "count");
    if (!count || *count + gpu.nvlinks.size() > max_nvlinks) {
      xml_.reject(nvlink, fmt::format("count=\"{}\" is no number of NVLinks",
                                      os::printable(nvlink.attribute("count").value())));
    }
    const std::string kind = lower(nvlink.attribute("tclass").value());
    NvLink link;
    link.active = true;
    link.far_bus_id = canonical_bus_id(nvlink.attribute("target").value());
    if (link.far_bus_id == gpu.bus_id) {
      link.far_bus_id.clear();
      model_.note("NCCL's file has NVLinks that lead back to their own GPU, so their far ends are unknown");
    } else if (kind.starts_with("0x03")) {
      link.far_end = NvLink::End::gpu;
    } else if (kind == "0x068001") {
      link.far_end = NvLink::End::cpu;
    } else if (kind == "0x068000") {
      link.far_end = NvLink::End::nvswitch;
      add_nvswitch(model_, link.far_bus_id);
    }
    for (int i = 0; i < *count; ++i) {
      link.index = static_cast<int>(gpu.nvlinks.size());
      gpu.nvlinks.push_back(link);
    }
  }

  Nic& add_nic(const PciDevice& device) {
    Nic& nic = model_.nics.emplace_back();
    static_cast<PciDevice&>(nic) = device;
    nic.id = fmt::format("NIC{}", model_.nics.size() - 1);
    homes_[nic.id] = home_;
    return nic;
  }

  void read_nets(pugi::xml_node holder, const PciDevice& device) {
    for (const pugi::xml_node element : holder.children("nic")) {
      for (const pugi::xml_node net : element.children("net")) read_net(net, device);
    }
  }

  void read_net(pugi::xml_node net, const PciDevice& device) {
    xml_.check_size(net, model_);
    const std::string name = plain(net.attribute("name").value());
    if (Nic* known = name.empty() ? nullptr : find_by(model_.nics, &Nic::name, name)) {
      // Each rank lists the virtual interfaces under its own CPU, so they have no place.
      if (known->bus_id.empty() && homes_[known->id] != home_) {
        homes_[known->id].clear();
        known->numa_node.reset();
      }
      return;
    }
    Nic& nic = add_nic(device);
    nic.name = name;
    if (const auto megabits = number_of(net, "speed"); megabits > 0) nic.gb_per_s = *megabits / 8000.0;
    if (const auto gdr = number_of(net, "gdr")) nic.gpudirect = *gdr != 0;
    // Sockets have port 0, and verbs count from 1.
    if (const auto port = number_of(net, "port")) nic.rdma = *port != 0 || nic.gpudirect == true;
    if (nic.rdma == false) nic.interface = name;
  }

  const Xml& xml_;
  Model model_;
  std::map<std::string, std::string> homes_;
  std::string home_;  ///< Of the <cpu> being read, like `cpus_`.
  std::string cpus_;
};

}  // namespace

Reading read_nccl_xml(std::string_view xml, const Place& start) {
  return {.kind = Reading::Kind::nccl, .place = start, .model = NcclReader(Xml(xml, start)).read()};
}

}  // namespace peerlane::topology
