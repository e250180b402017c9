#pragma once

// What several commands put into JSON.

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "bench/memory.hpp"
#include "network.hpp"
#include "peerlane/stats.hpp"

template <>
struct nlohmann::adl_serializer<peerlane::Device> {
  static void to_json(json& out, peerlane::Device device) { out = peerlane::to_string(device); }
  static void from_json(const json& in, peerlane::Device& device) {
    device = peerlane::parse_device(in.get<std::string>());
  }
};

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  template <typename Json>
  static void to_json(Json& out, const std::optional<T>& value) {
    out = value ? Json(*value) : Json();
  }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
};

namespace peerlane {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RailTally, peer, lane, near, far, trouble, bytes, failures, work_requests)

}  // namespace peerlane

namespace peerlane::cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Place, device, memory, pinning_gpu)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PortGid, index, type, address)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RdmaPort, name, link_layer, mbit_per_s, mtu, gids, obstacle)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NetworkInterface, name, kind, addresses, mbit_per_s, is_offered)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Network, ports, against_rdma, interfaces, encrypts)

/// Text from a driver or a dump may not be UTF-8, and must not cost the whole report. All but ASCII is
/// escaped, since a terminal acts on some of the rest.
template <typename Json>
std::string to_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', true, Json::error_handler_t::replace);
}

}  // namespace peerlane::cli
