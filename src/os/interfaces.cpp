#include "os/interfaces.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <array>
#include <map>
#include <memory>

#include "os/failure.hpp"

namespace peerlane::os {
namespace {

enum class Reach { network, bridge, loopback };

Reach reach_of(const ifaddrs& entry) {
  if ((entry.ifa_flags & IFF_LOOPBACK) != 0) return Reach::loopback;
  const std::string bridge = std::string("/sys/class/net/") + entry.ifa_name + "/bridge";
  return ::access(bridge.c_str(), F_OK) == 0 ? Reach::bridge : Reach::network;
}

}  // namespace

std::vector<Interface> interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) throw_errno("listing the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);

  std::multimap<Reach, Interface> ranked;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != AF_INET) continue;
    if ((entry->ifa_flags & IFF_UP) == 0) continue;
    std::array<char, INET_ADDRSTRLEN> text{};
    ::inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(entry->ifa_addr)->sin_addr, text.data(),
                text.size());
    ranked.emplace(reach_of(*entry), Interface{entry->ifa_name, text.data()});
  }
  std::vector<Interface> found;
  found.reserve(ranked.size());
  for (auto& [reach, interface] : ranked) found.push_back(std::move(interface));
  return found;
}

}  // namespace peerlane::os
