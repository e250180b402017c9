#include "device.hpp"

#include <endian.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "chassis.hpp"

namespace peerlane::sim::verbs {
namespace {

constexpr const char* nics_variable = "PEERLANE_SIM_NICS";
constexpr int max_devices = 16;
constexpr int max_hosts = 254;
constexpr std::size_t first_routed_gid = 3;

/// The width and speed are in the encodings of ibv_port_attr.
struct Rate {
  std::uint64_t gigabits;
  std::uint8_t width;
  std::uint8_t speed;
};
constexpr std::array<Rate, 8> rates{{{10, 1, 4},
                                     {25, 1, 32},
                                     {40, 2, 4},
                                     {50, 1, 64},
                                     {56, 2, 16},
                                     {100, 2, 32},
                                     {200, 2, 64},
                                     {400, 2, 128}}};

std::uint64_t number(const char* variable, std::string_view text) {
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) reject_setting(variable, text);
  return value;
}

NetworkAddress address_of(const ibv_gid& gid) { return std::bit_cast<NetworkAddress>(gid); }

NetworkAddress address_of(std::uint16_t lid) {
  NetworkAddress address{};
  address[14] = lid >> 8;
  address[15] = lid & 0xff;
  return address;
}

bool is_ipv4(const NetworkAddress& gid) { return gid[0] == 0 && gid[10] == 0xff && gid[11] == 0xff; }

}  // namespace

Device::Device(const std::string& entry, int host, int index)
    : ibv_device{}, guid(htobe64(0x025100fffe000000 | host << 8 | index)) {
  const std::vector<std::string> words = split(entry, ':');
  if (words.empty() || words[0].empty()) reject_setting(nics_variable, entry);
  node_type = IBV_NODE_CA;
  transport_type = IBV_TRANSPORT_IB;
  std::snprintf(name, sizeof(name), "%s", words[0].c_str());
  std::snprintf(dev_name, sizeof(dev_name), "uverbs%d", index);
  std::snprintf(dev_path, sizeof(dev_path), "/nonexistent/infiniband_verbs/uverbs%d", index);
  std::snprintf(ibdev_path, sizeof(ibdev_path), "/nonexistent/infiniband/%s", words[0].c_str());

  port.state = IBV_PORT_ACTIVE;
  port.phys_state = 5;  // LinkUp.
  port.link_layer = IBV_LINK_LAYER_ETHERNET;
  port.max_mtu = port.active_mtu = IBV_MTU_4096;
  port.max_msg_sz = 1U << 30;
  port.gid_tbl_len = gid_table_length;
  port.pkey_tbl_len = 1;
  apply_option("200");
  for (std::size_t i = 1; i < words.size(); ++i) apply_option(words[i]);

  NetworkAddress link_local{0xfe, 0x80};
  std::memcpy(&link_local[8], &guid, sizeof(guid));
  if (port.link_layer == IBV_LINK_LAYER_INFINIBAND) {
    port.sm_lid = 1;
    port.lid = 2 + host * max_devices + index;
    add_gid(link_local, IBV_GID_TYPE_IB);
    return;
  }
  // A subnet for each rail: 198.18.<index>.0/24 and 2001:db8:0:<index>::/64.
  const auto rail = static_cast<std::uint8_t>(index);
  const auto node = static_cast<std::uint8_t>(host + 1);
  const NetworkAddress ipv4{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 198, 18, rail, node};
  port.flags = IBV_QPF_GRH_REQUIRED;
  add_gid(link_local, IBV_GID_TYPE_ROCE_V1);
  add_gid(link_local, IBV_GID_TYPE_ROCE_V2);
  add_gid(ipv4, IBV_GID_TYPE_ROCE_V1);
  add_gid(ipv4, IBV_GID_TYPE_ROCE_V2);
  add_gid({0x20, 0x01, 0x0d, 0xb8, 0, 0, 0, rail, 0, 0, 0, 0, 0, 0, 0, node}, IBV_GID_TYPE_ROCE_V2);
}

void Device::apply_option(const std::string& option) {
  const auto value = [&] { return number(nics_variable, option.substr(option.find('=') + 1)); };
  if (option == "ib") {
    port.link_layer = IBV_LINK_LAYER_INFINIBAND;
  } else if (option == "down") {
    port.state = IBV_PORT_DOWN;
    port.phys_state = 3;  // Disabled.
  } else if (option.starts_with("max_msg=")) {
    port.max_msg_sz = value();
  } else if (option.starts_with("mtu=")) {
    if (!std::has_single_bit(value()) || value() < 256 || value() > 4096)
      reject_setting(nics_variable, option);
    port.active_mtu = static_cast<ibv_mtu>(IBV_MTU_256 + std::countr_zero(value() / 256));
  } else {
    const auto* rate = std::ranges::find(rates, number(nics_variable, option), &Rate::gigabits);
    if (rate == rates.end()) reject_setting(nics_variable, option);
    port.active_width = rate->width;
    port.active_speed = rate->speed;
  }
}

void Device::add_gid(const NetworkAddress& gid, ibv_gid_type type) {
  gids.push_back({std::bit_cast<ibv_gid>(gid), static_cast<std::uint32_t>(gids.size()), only_port, type, 0});
}

Path Device::path_for(const ibv_ah_attr& vector) const {
  require(vector.port_num == only_port && (vector.is_global == 0 || vector.grh.sgid_index < gids.size()));
  if (port.link_layer == IBV_LINK_LAYER_INFINIBAND)
    return {address_of(port.lid), address_of(vector.dlid), true};
  require(vector.is_global != 0);
  Path path{address_of(gids[vector.grh.sgid_index].gid), address_of(vector.grh.dgid)};
  path.routes = vector.grh.sgid_index >= first_routed_gid && vector.grh.hop_limit > 0 &&
                is_ipv4(path.source) == is_ipv4(path.destination);
  return path;
}

std::size_t Device::admit(std::size_t bytes) {
  if (bytes_until_cut == unlimited) return bytes;
  bytes = std::min<std::uint64_t>(bytes, bytes_until_cut);
  bytes_until_cut -= bytes;
  return bytes;
}

std::deque<Device> devices_from_environment() {
  const char* list = std::getenv(nics_variable);
  const int host = Chassis::from_environment().host;
  if (host < 0 || host >= max_hosts) reject_setting("PEERLANE_SIM_HOST", std::to_string(host));
  std::deque<Device> devices;
  for (const std::string& entry : split(list != nullptr ? list : "sim0,sim1", ',')) {
    if (devices.size() == max_devices) reject_setting(nics_variable, entry);
    devices.emplace_back(entry, host, static_cast<int>(devices.size()));
  }
  return devices;
}

std::uint64_t memlock_from_environment() {
  const char* bytes = std::getenv("PEERLANE_SIM_MEMLOCK");
  return bytes != nullptr && *bytes != '\0' ? number("PEERLANE_SIM_MEMLOCK", bytes) : unlimited;
}

}  // namespace peerlane::sim::verbs
