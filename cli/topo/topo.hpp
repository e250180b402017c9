#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "network.hpp"
#include "peerlane/topology.hpp"

namespace peerlane::cli {

/// The devices, the class of each pair, and the bandwidths.
void print_matrix(const Topology& topology);

/// The RDMA ports and the network interfaces.
void print_network(const Network& network);

/// The topology's own JSON, and the field "network".
std::string to_json(const Topology& topology, const Network& network);

/// An SVG document.
std::string draw_picture(const Topology& topology);

struct RouteQuery {
  std::string src;
  std::string dst;
  std::uint64_t nbytes = std::uint64_t{64} << 20;
  std::optional<std::uint64_t> run_bytes;
  Routing routing;
};

void print_route(const Topology& topology, const RouteQuery& query);
void print_route_json(const Topology& topology, const RouteQuery& query);

}  // namespace peerlane::cli
