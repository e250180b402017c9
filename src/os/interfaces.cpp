#include "os/interfaces.hpp"

#include <ifaddrs.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>

#include "os/fd.hpp"

namespace peerlane::os {
namespace {

/// A netmask's ones cover the part into which IPv4 is mapped, too.
IpAddress ip_of(const sockaddr& address, bool is_mask) {
  IpAddress ip;
  if (address.sa_family == AF_INET6) {
    std::memcpy(ip.bytes.data(), &reinterpret_cast<const sockaddr_in6&>(address).sin6_addr, ip.bytes.size());
  } else {
    std::fill(ip.bytes.begin() + (is_mask ? 0 : 10), ip.bytes.begin() + 12, 0xff);
    std::memcpy(&ip.bytes[12], &reinterpret_cast<const sockaddr_in&>(address).sin_addr, 4);
  }
  return ip;
}

std::optional<Interface::Address> usable_address(const ifaddrs& entry, Which which) {
  const unsigned needed = which == Which::working ? IFF_UP | IFF_RUNNING : 0;
  if ((entry.ifa_flags & needed) != needed || entry.ifa_addr == nullptr || entry.ifa_netmask == nullptr)
    return std::nullopt;
  if (entry.ifa_addr->sa_family != AF_INET && entry.ifa_addr->sa_family != AF_INET6) return std::nullopt;
  const IpAddress ip = ip_of(*entry.ifa_addr, false);
  if (ip.is_link_local() && !ip.is_ipv4()) return std::nullopt;
  IpAddress ones;
  ones.bytes.fill(0xff);
  return Interface::Address{ip, ip_of(*entry.ifa_netmask, true).common_prefix(ones)};
}

/// By ethtool rather than sysfs, which may show another network namespace.
Interface describe(const std::string& name, unsigned flags) {
  Interface interface { name };
  if ((flags & IFF_LOOPBACK) != 0) return {name, Interface::Reach::loopback};
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const auto ask = [&](auto& question, std::uint32_t command) {
    question.cmd = command;
    ifreq request{};
    name.copy(request.ifr_name, sizeof request.ifr_name - 1);
    request.ifr_data = reinterpret_cast<char*>(&question);
    return ::ioctl(socket.get(), SIOCETHTOOL, &request) == 0;
  };
  if (ethtool_drvinfo driver{}; ask(driver, ETHTOOL_GDRVINFO)) {
    if (std::string_view(driver.driver) == "bridge") interface.reach = Interface::Reach::bridge;
    interface.place = place_of_pci_device(driver.bus_info);
  }
  if (ethtool_cmd link{}; ask(link, ETHTOOL_GSET) && static_cast<int>(ethtool_cmd_speed(&link)) > 0)
    interface.mbit_per_s = ethtool_cmd_speed(&link);
  return interface;
}

}  // namespace

bool Interface::has(const IpAddress& ip) const { return std::ranges::count(addresses, ip, &Address::ip) > 0; }

std::vector<Interface> interfaces(Which which) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw_errno("listing the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);

  std::vector<Interface> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<Interface::Address> address = usable_address(*entry, which);
    if (!address) continue;
    // "eth0:1" is a further address of eth0.
    const std::string name(entry->ifa_name, std::strcspn(entry->ifa_name, ":"));
    auto interface = std::ranges::find(found, name, &Interface::name);
    if (interface == found.end()) interface = found.insert(interface, describe(name, entry->ifa_flags));
    interface->addresses.push_back(*address);
  }
  for (Interface& interface : found)
    std::stable_partition(interface.addresses.begin(), interface.addresses.end(),
                          [](const auto& address) { return address.ip.is_ipv4(); });
  std::ranges::stable_sort(found, {}, &Interface::reach);
  return found;
}

std::uint32_t network_namespace_id() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat space {};
  ::stat("/proc/thread-self/ns/net", &space);
  // FNV-1a, since two builds must agree.
  std::uint32_t id = 2166136261U;
  for (const char c : boot + std::to_string(space.st_ino))
    id = (id ^ static_cast<std::uint8_t>(c)) * 16777619U;
  return id;
}

}  // namespace peerlane::os
