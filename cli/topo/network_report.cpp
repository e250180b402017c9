#include <fmt/core.h>

#include "json.hpp"
#include "terminal.hpp"
#include "topo/topo.hpp"
#include "topo/words.hpp"

namespace peerlane::cli {
namespace {

using Json = nlohmann::ordered_json;

Json or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }
Json or_null(std::uint32_t number) { return number == 0 ? Json() : Json(number); }

Table table_headed(std::initializer_list<const char*> headings) {
  Table::Row row;
  for (const char* heading : headings) row.push_back({heading});
  Table table;
  table.add(std::move(row));
  return table;
}

void print_ports(const std::vector<RdmaPort>& ports) {
  Table table = table_headed({"RDMA port", "link layer", "rate", "MTU", "GIDs", "unusable, since"});
  for (const RdmaPort& port : ports) {
    std::vector<std::string> gids;
    gids.reserve(port.gids.size());
    for (const PortGid& gid : port.gids) gids.push_back(to_string(gid));
    table.add({{port.name},
               {port.link_layer},
               {format_link_rate(port.mbit_per_s)},
               {port.mtu == 0 ? "" : std::to_string(port.mtu)},
               {joined(gids, ", ")},
               {port.obstacle, Style::yellow}});
  }
  fmt::print("\n");
  table.print();
}

void print_interfaces(const std::vector<NetworkInterface>& interfaces) {
  Table table = table_headed({"interface", "kind", "rate", "addresses"});
  for (const NetworkInterface& each : interfaces)
    table.add(
        {{each.name}, {each.kind}, {format_link_rate(each.mbit_per_s)}, {joined(each.addresses, ", ")}});
  fmt::print("\n");
  table.print();
}

}  // namespace

void print_network(const Network& network) {
  if (!network.ports.empty()) print_ports(network.ports);
  if (!network.interfaces.empty()) print_interfaces(network.interfaces);
}

std::string to_json(const Topology& topology, const Network& network) {
  Json ports = Json::array();
  for (const RdmaPort& port : network.ports) {
    Json gids = Json::array();
    for (const PortGid& gid : port.gids)
      gids.push_back({{"index", gid.index}, {"type", gid.type}, {"address", gid.address}});
    ports.push_back({{"name", port.name},
                     {"link_layer", or_null(port.link_layer)},
                     {"mbit_per_s", or_null(port.mbit_per_s)},
                     {"mtu", or_null(port.mtu)},
                     {"gids", gids},
                     {"obstacle", or_null(port.obstacle)}});
  }
  Json interfaces = Json::array();
  for (const NetworkInterface& each : network.interfaces) {
    interfaces.push_back({{"name", each.name},
                          {"kind", each.kind},
                          {"mbit_per_s", or_null(each.mbit_per_s)},
                          {"addresses", each.addresses},
                          {"offered", each.is_offered}});
  }
  // The topology's reader passes over fields that it does not know.
  Json machine = Json::parse(topology.to_json());
  machine["network"] = {{"rdma_ports", ports}, {"interfaces", interfaces}};
  return to_text(machine, 2);
}

}  // namespace peerlane::cli
