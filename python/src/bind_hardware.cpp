#include <nanobind/stl/pair.h>

#include "bindings.hpp"
#include "peerlane/hardware.hpp"
#include "records.hpp"

namespace peerlane::python {
namespace {

void bind_devices(nb::module_& module) {
  Record<PcieLink>(module, "PcieLink", "A device's PCIe link.",
                   {"generation", "width", "max_generation", "max_width"})
      .field("generation", &PcieLink::generation, "At present. An idle GPU lowers it.")
      .field("width", &PcieLink::width)
      .field("max_generation", &PcieLink::max_generation)
      .field("max_width", &PcieLink::max_width)
      .field("gb_per_s", &PcieLink::gb_per_s, "The nominal rate, which hwloc gives in place of the others.");

  Record<NvLink>(module, "NvLink", "One NVLink of a GPU.", {"index", "active", "far_end", "gb_per_s"})
      .field("index", &NvLink::index)
      .field("active", &NvLink::active)
      .field("far_end", &NvLink::far_end, "'gpu', 'nvswitch', 'cpu' or 'unknown'.")
      .field("far_bus_id", &NvLink::far_bus_id)
      .field("gb_per_s", &NvLink::gb_per_s, "The nominal rate, one way.")
      .field("errors", &NvLink::errors, "The counters that were read, by name.");

  Record<NvLinkDomain>(module, "NvLinkDomain", "GPUs with equal domains reach each other over NVLink.",
                       {"cluster", "clique"})
      .field("cluster", &NvLinkDomain::cluster)
      .field("clique", &NvLinkDomain::clique);

  Record<PciDevice>(module, "PciDevice", "A device and its place. What is unknown is None.",
                    {"id", "name", "bus_id"})
      .field("id", &PciDevice::id, "Unique in its topology, such as 'GPU0'.")
      .field("name", &PciDevice::name)
      .field("bus_id", &PciDevice::bus_id)
      .field("parent", &PciDevice::parent, "The id of the PCIe switch or host bridge above it.")
      .field("numa_node", &PciDevice::numa_node)
      .field("pcie", &PciDevice::pcie);

  const auto capability = [](const Gpu& gpu) {
    const auto& known = gpu.compute_capability;
    return known ? std::optional(std::pair(known->major, known->minor)) : std::nullopt;
  };
  Record<Gpu, PciDevice>(module, "Gpu", "Its id has the number that nvidia-smi gives it.",
                         {"id", "name", "bus_id", "cuda_index"})
      .field("uuid", &Gpu::uuid)
      .field("cuda_index", &Gpu::cuda_index,
             "The N of 'cuda:N', in the process that discovered it, if that saw it.")
      .field("memory_bytes", &Gpu::memory_bytes)
      .field("compute_capability", capability)
      .field("unified_addressing", &Gpu::unified_addressing)
      .field("mig", &Gpu::mig, "Whether it is split into MIG instances.")
      .field("cpus", &Gpu::cpus, "Those nearest to it, such as '0-31,64-95'.")
      .field("nvlinks", &Gpu::nvlinks)
      .field("nvlinks_down", &Gpu::nvlinks_down, "True if it has NVLinks and none is active.")
      .field("c2c_gb_per_s", &Gpu::c2c_gb_per_s, "The nominal rate of its link to a Grace CPU.")
      .field("nvlink_domain", &Gpu::nvlink_domain);

  Record<Nic, PciDevice>(module, "Nic", "A network card.", {"id", "name", "bus_id"})
      .field("interface", &Nic::interface)
      .field("rdma", &Nic::rdma)
      .field("gpudirect", &Nic::gpudirect)
      .field("gb_per_s", &Nic::gb_per_s, "The line rate, in gigabytes.");

  Record<Switch, PciDevice>(module, "Switch", "A PCIe switch, a host bridge or an NVSwitch.",
                            {"id", "kind", "bus_id"})
      .field("kind", &Switch::kind, "'pcie', 'host_bridge' or 'nvswitch'.");

  Record<NumaNode>(module, "NumaNode", "Some CPUs and their memory.", {"index", "cpus"})
      .field("index", &NumaNode::index)
      .field("package", &NumaNode::package, "The CPU socket.")
      .field("cpus", &NumaNode::cpus)
      .field("memory_bytes", &NumaNode::memory_bytes);
}

void bind_links(nb::module_& module) {
  Record<Bandwidth>(module, "Bandwidth", "One way, and where the figure comes from.",
                    {"gb_per_s", "source", "basis"})
      .field("gb_per_s", &Bandwidth::gb_per_s)
      .field("source", &Bandwidth::source,
             "'measured', 'estimated', or 'assumed' if the kind of link was a guess.")
      .field("basis", &Bandwidth::basis);

  Record<Link>(module, "Link", "The way from one device to another.", {"link_class", "bandwidth"})
      .field(
          "link_class", [](const Link& link) { return to_string(link); },
          "As nvidia-smi prints it, such as 'NV12'.")
      .field("pcie_class", &Link::pcie_class, "The class that the pair would have without its NVLinks.")
      .field("nvlinks", &Link::nvlinks)
      .field(
          "nvswitch", [](const Link& link) { return link.link_class == LinkClass::nvswitch; },
          "True if its NVLinks are known to pass through NVSwitches.")
      .field("bandwidth", &Link::bandwidth, "Of a direct copy, if peer access works.")
      .field("staged_bandwidth", &Link::staged_bandwidth, "Of a copy staged through the host.")
      .field("peer_access", &Link::peer_access, "What the driver claims: 'ok', 'unknown', or why not.")
      .field("peer_read", &Link::peer_read)
      .field("peer_write", &Link::peer_write)
      .field("peer_atomics", &Link::peer_atomics)
      .field("peer_nvlink", &Link::peer_nvlink)
      .field("peer_pcie", &Link::peer_pcie);

  Record<Measurement>(module, "Measurement", "The speed of real copies from one GPU to another.",
                      {"src", "dst", "gb_per_s", "route", "both_ways"})
      .field("src", &Measurement::src)
      .field("dst", &Measurement::dst)
      .field("route", &Measurement::route, "'direct', 'relay' or 'staged'.")
      .field("both_ways", &Measurement::both_ways)
      .field("nbytes", &Measurement::nbytes, "Of each copy.")
      .field("gb_per_s", &Measurement::gb_per_s, "With both_ways, the sum of the two directions.")
      .def("__float__", [](const Measurement& measurement) { return measurement.gb_per_s; });
}

}  // namespace

nb::str repr_of_fields(nb::handle self, const std::vector<const char*>& fields) {
  nb::list words;
  words.append(nb::inst_name(self));
  for (const char* field : fields) {
    const nb::object value = self.attr(field);
    if (!value.is_none()) words.append(nb::str("{}={!r}").format(field, value));
  }
  return nb::str("<{}>").format(nb::str(" ").attr("join")(words));
}

void bind_hardware(nb::module_& module) {
  bind_devices(module);
  bind_links(module);
}

}  // namespace peerlane::python
