#include <cerrno>
#include <filesystem>

#include "bindings.hpp"
#include "gpu_arguments.hpp"
#include "peerlane/topology.hpp"
#include "records.hpp"

namespace peerlane::python {
namespace {

using namespace nb::literals;

/// A name as `Topology` takes it. A number is the N of "cuda:N", as everywhere in the package.
std::string to_name(nb::handle device) {
  if (nb::isinstance<nb::str>(device)) return to_text(device, "a device");
  if (nb::isinstance<PciDevice>(device)) return nb::cast<const PciDevice&>(device).id;
  return to_string(Device::cuda(to_gpu(device)));
}

/// One dump, or a list of them.
nb::list as_list(nb::handle dumps) {
  nb::list all;
  is_list_or_tuple(dumps) ? all.extend(dumps) : all.append(dumps);
  if (all.size() == 0) throw nb::value_error("the list is empty; give at least one dump");
  return all;
}

std::filesystem::path to_path(nb::handle path) {
  std::string name = to_bytes(nb::module_::import_("os").attr("fsencode")(path), "a path");
  if (name.find('\0') != std::string::npos) throw nb::value_error("the path holds a null byte");
  return name;
}

/// Raises what is both a `peerlane.Error` and a `FileNotFoundError`.
void require_file(const std::filesystem::path& path, nb::handle given) {
  std::error_code error;
  if (std::filesystem::exists(path, error) || error) return;
  const nb::object type = nb::module_::import_("peerlane._core").attr("_FileNotFound");
  const nb::object name = nb::module_::import_("os").attr("fspath")(given);
  PyErr_SetObject(type.ptr(), type(ENOENT, "No such file or directory", name).ptr());
  throw nb::python_error();
}

Topology load(nb::handle path) {
  std::vector<std::filesystem::path> paths;
  for (const nb::handle each : as_list(path)) require_file(paths.emplace_back(to_path(each)), each);
  return without_gil([&] { return Topology::load(paths); });
}

Topology parse(nb::handle text) {
  const nb::list texts = as_list(text);
  std::vector<Topology::Dump> dumps;
  for (const nb::handle each : texts) {
    // Bytes stay as they are, since they may be UTF-16.
    dumps.push_back({nb::isinstance<nb::bytes>(each) ? to_bytes(each, "a dump") : to_text(each, "a dump")});
    if (texts.size() > 1) dumps.back().name = "text " + std::to_string(dumps.size());
  }
  return without_gil([&] { return Topology::parse(dumps); });
}

void save(const Topology& self, nb::handle path) {
  // A copy, since another thread may call `record`.
  without_gil([topology = self, file = to_path(path)] { topology.save(file); });
}

nb::dict links(const Topology& self) {
  std::vector<std::string> ids;
  for (const PciDevice& device : self.gpus()) ids.push_back(device.id);
  for (const PciDevice& device : self.nics()) ids.push_back(device.id);
  for (const PciDevice& device : self.unidentified()) ids.push_back(device.id);
  nb::dict rows;
  for (const std::string& src : ids) {
    nb::dict row;
    for (const std::string& dst : ids) row[field_to_python(dst)] = self.link(src, dst);
    rows[field_to_python(src)] = row;
  }
  return rows;
}

nb::object device(const Topology& self, nb::handle name) {
  const PciDevice& found = self.device(to_name(name));
  if (const Gpu* gpu = self.find_gpu(found.id)) return field_to_python(*gpu);
  if (const Nic* nic = self.find_nic(found.id)) return field_to_python(*nic);
  return field_to_python(found);
}

nb::list notes(const Topology& self) {
  nb::list lines;
  for (const std::string& note : self.notes()) lines.append(field_to_python(note));
  return lines;
}

GpuRoute route(const Topology& self, nb::handle src, nb::handle dst, nb::handle size, nb::handle routing,
               nb::handle run_size) {
  return self.route(to_name(src), to_name(dst), to_size(size, "size"), to_routing(routing),
                    run_size.is_none() ? std::nullopt : std::optional(to_size(run_size, "run_size")));
}

void bind_answers(nb::module_& module) {
  Record<RouteStep>(module, "RouteStep", "From one hop of a route to the next.",
                    {"src", "dst", "link", "mover"})
      .field("src", &RouteStep::src)
      .field("dst", &RouteStep::dst)
      .field("link", &RouteStep::link, "Such as 'NV12', 'PIX', 'PCIe' or 'network'.")
      .field("mover", &RouteStep::mover, "src pushes the bytes, and dst pulls them.");

  Record<GpuRoute>(module, "GpuRoute", "The way from one GPU to another, and why it is no better one.",
                   {"kind", "hops", "bandwidth"})
      .field("kind", &GpuRoute::kind, "'direct', 'relay' or 'staged'.")
      .field("hops", &GpuRoute::hops, "Where the bytes pass, both ends included.")
      .field("steps", &GpuRoute::steps)
      .field("engine", &GpuRoute::engine, "'copy_engine' or 'kernel'.")
      .field("method", &GpuRoute::method)
      .field("bandwidth", &GpuRoute::bandwidth)
      .field("seconds", &GpuRoute::seconds, "An estimate of the whole copy's time.")
      .field("reasons", &GpuRoute::reasons, "For each route that was ruled out, the cause and any cure.")
      .def("__str__", [](const GpuRoute& route) { return to_string(route); });

  Record<WidestPath>(module, "WidestPath", "The chain of peer links whose slowest is the fastest.",
                     {"hops", "bandwidth"})
      .field("hops", &WidestPath::hops)
      .field("bandwidth", &WidestPath::bandwidth);

  Record<NearestNic>(module, "NearestNic", "The NIC that a GPU should use.",
                     {"nic", "link_class", "bandwidth"})
      .field("nic", &NearestNic::nic, "Its id.")
      .field("link_class", &NearestNic::link_class)
      .field("bandwidth", &NearestNic::bandwidth)
      .field("reasons", &NearestNic::reasons, "For each other NIC, why it comes second.");
}

}  // namespace

void bind_topology(nb::module_& module) {
  const auto routing = "routing"_a = nb::none();
  bind_answers(module);

  Record<Topology>(module, "Topology",
                   "A machine: its GPUs and NICs, and how they are joined.\n"
                   "A device is named by its id, bus id, UUID or NIC name, or as can_access_peer takes it.",
                   {"gpus", "nics"})
      .field("gpus", &Topology::gpus)
      .field("nics", &Topology::nics)
      .field("unidentified", &Topology::unidentified,
             "Devices that a dump places without saying what they are.")
      .field("switches", &Topology::switches)
      .field("numa_nodes", &Topology::numa_nodes)
      .field("measurements", &Topology::measurements)
      .def_prop_ro("notes", notes, "What could not be read, or was passed over, and why.")
      .def_prop_ro("links", links, "links['GPU0']['GPU1'] is the Link from the one to the other.")
      .def_static(
          "discover", [] { return without_gil(Topology::discover); },
          "This machine, read afresh, with what measure_bandwidth has found. Creates no CUDA context.")
      .def_static("load", load, "path"_a,
                  "Reads dumps of nvidia-smi, NCCL or hwloc, or what save wrote. Those in a list combine.")
      .def_static("parse", parse, "text"_a, "Like load, for dumps that are str or bytes.")
      .def("save", save, "path"_a, "Writes to_json. An existing file is replaced whole or not at all.")
      .def("to_json", &Topology::to_json, "Everything known, measurements included. parse reads it back.")
      .def("device", device, "name"_a, "The Gpu, Nic or PciDevice of that name.")
      .def(
          "link",
          [](const Topology& self, nb::handle src, nb::handle dst) {
            return self.link(to_name(src), to_name(dst));
          },
          "src"_a, "dst"_a)
      .def(
          "host_bandwidth",
          [](const Topology& self, nb::handle device) { return self.host_bandwidth(to_name(device)); },
          "device"_a, "The estimate for copies between a GPU or a NIC and the host's memory.")
      .def(
          "nvlink_gb_per_s",
          [](const Topology& self, nb::handle gpu) { return self.nvlink_gb_per_s(to_name(gpu)); }, "gpu"_a,
          "The nominal rates of a GPU's active NVLinks, one way, added up.")
      .def("route", route, "src"_a, "dst"_a, "size"_a = std::uint64_t{64} << 20, routing,
           "run_size"_a = nb::none(),
           "The best way for size bytes, in contiguous runs of run_size, as this topology alone tells.")
      .def(
          "widest_path",
          [](const Topology& self, nb::handle src, nb::handle dst, nb::handle routing) {
            return self.widest_path(to_name(src), to_name(dst), to_routing(routing));
          },
          "src"_a, "dst"_a, routing, "None if no chain of peer links joins the two.")
      .def(
          "nearest_nic", [](const Topology& self, nb::handle gpu) { return self.nearest_nic(to_name(gpu)); },
          "gpu"_a, "None if there is no NIC.")
      .def("record", &Topology::record, "measurement"_a, "Lets a Measurement take the place of an estimate.");
}

}  // namespace peerlane::python
