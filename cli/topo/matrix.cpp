#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "os/log.hpp"
#include "terminal.hpp"
#include "topo/topo.hpp"
#include "topo/words.hpp"

namespace peerlane::cli {
namespace {

using os::printable;

struct Meaning {
  LinkClass link_class;
  const char* label;
  const char* text;
};

constexpr auto meanings = std::to_array<Meaning>({
    {LinkClass::nvlink, "NV#", "that many NVLinks"},
    {LinkClass::nvswitch, "NV#", "that many NVLinks, through NVSwitches"},
    {LinkClass::pix, "PIX", "at most one PCIe switch"},
    {LinkClass::pxb, "PXB", "several PCIe switches"},
    {LinkClass::phb, "PHB", "a PCIe host bridge"},
    {LinkClass::node, "NODE", "several host bridges of one NUMA node"},
    {LinkClass::sys, "SYS", "the interconnect between NUMA nodes"},
    {LinkClass::unknown, "?", "unknown"},
});

std::string number(std::optional<int> value) { return value ? std::to_string(*value) : ""; }

std::string yes_or_no(std::optional<bool> fact) { return !fact ? "" : *fact ? "yes" : "no"; }

Table::Cell pcie_cell(const PcieLink& link) {
  const bool is_slowed = link.generation && link.generation < link.max_generation;
  return {describe(link) + (is_slowed ? fmt::format(" (now Gen{})", *link.generation) : ""),
          link.width && link.width < link.max_width ? Style::yellow : Style::plain};
}

Table::Cell errors_cell(const Gpu& gpu) {
  std::optional<std::uint64_t> total;
  for (const NvLink& link : gpu.nvlinks) {
    for (const auto& [kind, count] : link.errors) total = total.value_or(0) + count;
  }
  return {total ? std::to_string(*total) : "", total > 0U ? Style::yellow : Style::plain};
}

/// A table whose rows say nothing but their ids is left out.
void print_facts(const Table& table) {
  if (table.filled_columns() < 2) return;
  fmt::print("\n");
  table.print();
}

void print_gpus(const Topology& topology) {
  Table table;
  table.add({{""},
             {"device"},
             {"name"},
             {"bus id"},
             {"memory"},
             {"compute"},
             {"PCIe"},
             {"NUMA"},
             {"CPUs"},
             {"MIG"}});
  Table links;
  links.add({{""}, {"NVLinks"}, {"nominal GB/s"}, {"errors"}, {"C2C GB/s"}, {"NVLink domain"}, {"UUID"}});
  for (const Gpu& gpu : topology.gpus()) {
    const auto& capability = gpu.compute_capability;
    table.add({{gpu.id},
               {gpu.cuda_index ? fmt::format("cuda:{}", *gpu.cuda_index) : ""},
               {printable(gpu.name)},
               {gpu.bus_id},
               {describe_memory(gpu.memory_bytes)},
               {capability ? fmt::format("{}.{}", capability->major, capability->minor) : ""},
               pcie_cell(gpu.pcie),
               {number(gpu.numa_node)},
               {printable(gpu.cpus)},
               {gpu.mig.value_or(false) ? "on" : ""}});
    const std::optional<double> rate = topology.nvlink_gb_per_s(gpu.id);
    const auto& domain = gpu.nvlink_domain;
    links.add({{gpu.id},
               {describe_nvlinks(gpu)},
               {rate > 0 ? fmt::format("{:.0f}", *rate) : ""},
               errors_cell(gpu),
               {gpu.c2c_gb_per_s ? fmt::format("{:.0f}", *gpu.c2c_gb_per_s) : ""},
               {domain ? fmt::format("{}, clique {}", printable(domain->cluster), domain->clique) : ""},
               {printable(gpu.uuid)}});
  }
  print_facts(table);
  print_facts(links);
}

void print_nics(const Topology& topology) {
  Table table;
  table.add(
      {{""}, {"name"}, {"interface"}, {"bus id"}, {"Gb/s"}, {"RDMA"}, {"GPUDirect"}, {"PCIe"}, {"NUMA"}});
  for (const Nic& nic : topology.nics()) {
    table.add({{printable(nic.id)},
               {nic.name == nic.id ? "" : printable(nic.name)},
               {nic.interface == nic.name ? "" : printable(nic.interface)},
               {nic.bus_id},
               {nic.gb_per_s ? fmt::format("{:g}", *nic.gb_per_s * 8) : ""},
               {yes_or_no(nic.rdma)},
               {yes_or_no(nic.gpudirect)},
               pcie_cell(nic.pcie),
               {number(nic.numa_node)}});
  }
  print_facts(table);
}

using Ids = std::vector<std::string>;

template <class Device>
void append_ids(Ids& ids, const std::vector<Device>& devices) {
  for (const PciDevice& device : devices) ids.push_back(device.id);
}

void print_links(const Topology& topology, std::string_view title, const Ids& rows, const Ids& columns,
                 const std::function<Table::Cell(const Link&)>& cell_of) {
  print_grid(title, rows, columns, [&](std::size_t row, std::size_t column) {
    if (rows[row] == columns[column]) return Table::Cell{"X", Style::faint};
    return cell_of(topology.link(rows[row], columns[column]));
  });
}

void print_classes(const Topology& topology, const Ids& rows, const Ids& columns) {
  std::set<LinkClass> seen;
  print_links(topology, "Links", rows, columns, [&](const Link& link) -> Table::Cell {
    seen.insert(link.link_class);
    if (link.link_class == LinkClass::unknown) return {"?", Style::faint};
    if (is_nvlink(link.link_class)) return {to_string(link), Style::green};
    return {to_string(link), link.link_class <= LinkClass::pxb ? Style::cyan : Style::plain};
  });
  for (const Meaning& meaning : meanings) {
    if (seen.contains(meaning.link_class)) fmt::print("  {:<5} {}\n", meaning.label, meaning.text);
  }
}

bool any_pair(const Topology& topology, const std::function<bool(const Link&)>& test) {
  return std::ranges::any_of(topology.gpus(), [&](const Gpu& a) {
    return std::ranges::any_of(topology.gpus(),
                               [&](const Gpu& b) { return &a != &b && test(topology.link(a.id, b.id)); });
  });
}

void print_peer_access(const Topology& topology, const Ids& gpus) {
  if (!any_pair(topology, [](const Link& link) { return link.peer_access != PeerStatus::unknown; })) return;
  if (!any_pair(topology, [](const Link& link) { return link.peer_access != PeerStatus::ok; }))
    return fmt::print("\nThe driver claims peer access for every pair. 'peerlane doctor' tries it.\n");
  std::set<std::string> causes;
  print_links(topology, "Peer access, as the driver claims it", gpus, gpus,
              [&](const Link& link) -> Table::Cell {
                if (!is_refused(link)) return {link.peer_access == PeerStatus::ok ? "yes" : "?"};
                std::string cause(to_string(link.peer_access));
                std::ranges::replace(cause, '_', ' ');
                causes.insert(cause);
                return {"no", Style::yellow};
              });
  if (!causes.empty()) fmt::print("  no    {}\n", joined({causes.begin(), causes.end()}, ", or "));
}

void print_bandwidths(const Topology& topology, const Ids& gpus) {
  const auto bandwidth_of = [](const Link& link) {
    return is_refused(link) ? link.staged_bandwidth : link.bandwidth;
  };
  if (!any_pair(topology, [&](const Link& link) { return bandwidth_of(link).has_value(); })) return;
  std::set<std::string> footnotes;
  print_links(topology, "GB/s from row to column", gpus, gpus, [&](const Link& link) -> Table::Cell {
    const std::optional<Bandwidth> bandwidth = bandwidth_of(link);
    if (!bandwidth) return {"?", Style::faint};
    std::string text = describe(bandwidth);
    if (text.starts_with('~')) footnotes.insert("~     an estimate; 'peerlane bench --matrix' measures");
    if (bandwidth->source == Bandwidth::Source::assumed) {
      footnotes.insert("*     the link's generation or width is unknown, and was assumed");
      text += '*';
    }
    if (!is_refused(link)) return {text};
    footnotes.insert("()    staged through the host; 'peerlane route' may know a relay");
    return {"(" + text + ")"};
  });
  for (const std::string& footnote : footnotes) fmt::print("  {}\n", footnote);
}

}  // namespace

void print_matrix(const Topology& topology) {
  const auto if_any = [](const auto& list, const char* noun) {
    return list.empty() ? "" : counted(list.size(), noun);
  };
  fmt::print("{}\n", styled(joined({describe_gpus(topology.gpus()), if_any(topology.nics(), "NIC"),
                                    if_any(topology.unidentified(), "unidentified device"),
                                    if_any(topology.numa_nodes(), "NUMA node")},
                                   ", "),
                            Style::bold));
  print_gpus(topology);
  print_nics(topology);

  Ids gpus;
  append_ids(gpus, topology.gpus());
  Ids all = gpus;
  append_ids(all, topology.nics());
  append_ids(all, topology.unidentified());
  if (!gpus.empty() || all.size() > 1) print_classes(topology, all, gpus.empty() ? all : gpus);
  print_peer_access(topology, gpus);
  print_bandwidths(topology, gpus);

  if (!topology.notes().empty()) fmt::print("\n");
  for (const std::string& note : topology.notes()) fmt::print("note: {}\n", wrapped(printable(note), 6));
}

}  // namespace peerlane::cli
