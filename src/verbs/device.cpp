#include "verbs/device.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <span>

#include "os/process.hpp"
#include "peerlane/error.hpp"
#include "verbs/library.hpp"

namespace peerlane::verbs {
namespace {

/// Entries are filled from the front, and asking for each of a thousand would slow every handshake.
constexpr int gids_searched = 64;

struct Opened {
  std::once_flag once;
  std::vector<std::unique_ptr<Device>> devices;
  std::string obstacle = "there is no RDMA device";
};

std::unique_ptr<Device> open(ibv_device* listed) {
  const std::string name = library().ibv_get_device_name(listed);
  Handle<ibv_context> context(library().ibv_open_device(listed));
  if (!context) os::throw_errno(fmt::format("opening {} (a container needs /dev/infiniband)", name));
  std::unique_ptr<Device> device(
      new Device{name, os::place_of_device(std::string(listed->ibdev_path) + "/device"), std::move(context)});
  device->domain.reset(library().ibv_alloc_pd(device->context.get()));
  if (!device->domain) os::throw_errno("making a protection domain on " + name);
  ibv_device_attr attributes{};
  check(library().ibv_query_device(device->context.get(), &attributes), "asking about " + name);
  device->port_count = attributes.phys_port_cnt;
  device->reads_at_once = std::min({attributes.max_qp_rd_atom, attributes.max_qp_init_rd_atom, 16});
  return device;
}

void open_all(Opened& opened) {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(library().ibv_get_device_list(&count),
                                                                  library().ibv_free_device_list);
  for (ibv_device* listed : std::span(list.get(), list ? count : 0)) {
    try {
      if (listed->transport_type == IBV_TRANSPORT_IB) opened.devices.push_back(open(listed));
    } catch (const Error& error) {
      opened.obstacle = error.what();
    }
  }
  std::ranges::sort(opened.devices, {}, [](const auto& device) { return device->name; });
}

const Opened& opened() {
  auto& opened = os::per_process<Opened>();
  std::call_once(opened.once, [&] {
    try {
      open_all(opened);
    } catch (const Unsupported& error) {
      opened.obstacle = error.what();
    }
  });
  return opened;
}

std::uint32_t rate_of(const ibv_port_attr& port) {
  // Both fields have one bit set.
  constexpr std::array<std::uint32_t, 8> lanes{1, 4, 8, 12, 2};
  constexpr std::array<std::uint32_t, 8> mbit_a_lane{2500, 5000, 10000, 10000, 14000, 25000, 50000, 100000};
  if (port.active_width == 0 || port.active_speed == 0) return 0;
  return lanes[std::countr_zero(port.active_width)] * mbit_a_lane[std::countr_zero(port.active_speed)];
}

std::vector<Gid> read_gids(const Port& port, int table_size, std::optional<int> wanted) {
  std::vector<Gid> table;
  const int end = std::min(table_size, wanted ? *wanted + 1 : port.is_infiniband ? 1 : gids_searched);
  for (int index = wanted.value_or(0); index < end; ++index) {
    ibv_gid_entry entry{};
    if (library()._ibv_query_gid_ex(port.device->context.get(), port.number, index, &entry, 0,
                                    sizeof entry) != 0)
      continue;
    Gid& gid = table.emplace_back(Gid{index, static_cast<Gid::Type>(entry.gid_type), {}});
    std::ranges::copy(entry.gid.raw, gid.address.bytes.begin());
  }
  return table;
}

Port look_at(Device& device, int number, const Wishes& wishes) {
  Port port{&device, static_cast<std::uint8_t>(number),
            number == 1 ? device.name : fmt::format("{}:{}", device.name, number)};
  if (wishes.nics && std::ranges::none_of(*wishes.nics, [&](const std::string& name) {
        return name == device.name || name == fmt::format("{}:{}", device.name, number);
      })) {
    port.obstacle = "it is not among `nics` (PEERLANE_NICS)";
    return port;
  }
  ibv_port_attr attributes{};
  if (library().ibv_query_port(device.context.get(), port.number,
                               reinterpret_cast<_compat_ibv_port_attr*>(&attributes)) != 0 ||
      attributes.state != IBV_PORT_ACTIVE) {
    port.obstacle = "its port is not active";
    return port;
  }
  port.is_infiniband = attributes.link_layer != IBV_LINK_LAYER_ETHERNET;
  port.lid = attributes.lid;
  port.needs_global_route = !port.is_infiniband || (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
  port.fabric = wishes.fabric;
  port.mtu = attributes.active_mtu;
  port.largest_message = attributes.max_msg_sz;
  port.mbit_per_s = rate_of(attributes);
  const std::optional<int> index = port.is_infiniband ? std::nullopt : wishes.gid_index;
  port.gids = usable_gids(read_gids(port, attributes.gid_tbl_len, index), index);
  if (port.gids.empty()) {
    port.obstacle = index ? fmt::format("it has no GID at gid_index (PEERLANE_GID_INDEX) {}", *index)
                          : "it has no GID; give its interface an IP address";
  }
  return port;
}

std::uint8_t setting(const char* variable, int largest) {
  const char* given = std::getenv(variable);
  const std::string_view text = given != nullptr && *given != '\0' ? given : "0";
  int value = -1;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value);
  if (parsed.ptr != text.data() + text.size() || value < 0 || value > largest)
    throw std::invalid_argument(
        fmt::format("{}='{}': it must be a whole number, 0 to {}", variable, text, largest));
  return static_cast<std::uint8_t>(value);
}

}  // namespace

Wishes wishes_of(const Options& resolved) {
  return {resolved.nics,
          resolved.gid_index,
          {setting("PEERLANE_PKEY_INDEX", 255), setting("PEERLANE_SERVICE_LEVEL", 15),
           setting("PEERLANE_TRAFFIC_CLASS", 255)}};
}

Survey survey(const Wishes& wishes) {
  Survey found;
  for (const auto& device : opened().devices) {
    for (int number = 1; number <= device->port_count; ++number) {
      Port port = look_at(*device, number, wishes);
      (port.obstacle.empty() ? found.usable : found.unusable).push_back(std::move(port));
    }
  }
  if (!found.usable.empty()) return found;
  for (const Port& port : found.unusable)
    found.obstacle += fmt::format("{}{}: {}", found.obstacle.empty() ? "" : "; ", port.name, port.obstacle);
  found.is_unexpected = (wishes.nics && !wishes.nics->empty()) || wishes.gid_index;
  if (found.unusable.empty()) found.obstacle = opened().obstacle;
  return found;
}

Port find_port(const std::string& name, const Wishes& wishes) {
  for (const auto& device : opened().devices) {
    for (int number = 1; number <= device->port_count && name.starts_with(device->name); ++number) {
      Port port = look_at(*device, number, wishes);
      if (port.name != name) continue;
      if (!port.obstacle.empty()) throw Error(fmt::format("{}: {}", name, port.obstacle));
      return port;
    }
  }
  throw Error("there is no such RDMA device");
}

void forget_registrations(RegistrationCache::Owner owner) {
  for (const auto& device : opened().devices) device->registrations.forget(owner);
}

}  // namespace peerlane::verbs
