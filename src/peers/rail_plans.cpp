#include "peers/rail_plans.hpp"

#include <map>

#include "peers/handshake.hpp"

namespace peerlane::peers {
namespace {

using os::IpAddress;

/// This machine's addresses in the far one's subnet, those of the least used interface first.
std::vector<IpAddress> neighbours_of(const IpAddress& far, const std::vector<os::Interface>& interfaces,
                                     const std::vector<RailPlan>& earlier) {
  std::multimap<std::ptrdiff_t, IpAddress> by_use;
  for (const os::Interface& interface : interfaces) {
    const auto own = std::ranges::find_if(interface.addresses, [&](const auto& address) {
      return address.ip.common_prefix(far) >= address.prefix;
    });
    const auto near_name = [](const RailPlan& plan) { return plan.ends.near.name; };
    if (own != interface.addresses.end())
      by_use.emplace(std::ranges::count(earlier, interface.name, near_name), own->ip);
  }
  std::vector<IpAddress> neighbours;
  neighbours.reserve(by_use.size());
  for (const auto& [use, address] : by_use) neighbours.push_back(address);
  return neighbours;
}

/// Even if there is no route, since one may come.
RailPlan plan_rail(const route::Nic& far, std::uint16_t port, const std::vector<os::Interface>& interfaces,
                   const std::vector<RailPlan>& earlier) {
  std::optional<IpAddress> own;
  std::vector<os::Endpoint> endpoints;
  for (const IpAddress& address : far.addresses) {
    const os::Endpoint& endpoint = endpoints.emplace_back(os::Endpoint{to_string(address), port});
    if (own) continue;
    const std::vector<IpAddress> neighbours = neighbours_of(address, interfaces, earlier);
    own = neighbours.empty() ? os::source_towards(endpoint.host) : neighbours.front();
    // Of several, the kernel would always take the same. Given an address, it may route by that.
    if (neighbours.size() > 1)
      return {{Lane::tcp, nic_with(interfaces, *own), far}, 0, {endpoint}, to_string(*own)};
  }
  return {
      {Lane::tcp, own ? nic_with(interfaces, *own) : route::Nic{"unknown"}, far}, 0, std::move(endpoints)};
}

}  // namespace

route::Nic nic_of(const os::Interface& interface) {
  route::Nic nic{interface.name, interface.place, interface.mbit_per_s};
  for (const os::Interface::Address& address : interface.addresses) nic.addresses.push_back(address.ip);
  return nic;
}

route::Nic nic_with(const std::vector<os::Interface>& interfaces, const IpAddress& address) {
  const auto found =
      std::ranges::find_if(interfaces, [&](const os::Interface& each) { return each.has(address); });
  route::Nic nic = found != interfaces.end() ? nic_of(*found) : route::Nic{to_string(address)};
  nic.addresses = {address};
  return nic;
}

IpAddress local_address(const os::Fd& socket) { return *IpAddress::parse(os::local_endpoint(socket).host); }

route::Nic own_interface(const os::Fd& socket) { return nic_with(os::interfaces(), local_address(socket)); }

RailPlan loopback_rail(std::vector<os::Endpoint> endpoints) {
  return {{Lane::tcp, {"lo"}, {"lo"}}, 0, std::move(endpoints)};
}

std::vector<RailPlan> plan_rails(const wire::Welcome& welcome, const os::Endpoint& reached,
                                 const route::Nic& left_by) {
  if (welcome.reached >= welcome.interfaces.size() || welcome.interfaces.size() > max_rails + 1)
    wire::throw_malformed();
  std::vector<RailPlan> plans{
      {{Lane::tcp, left_by, from_peer(welcome.interfaces[welcome.reached])}, welcome.reached, {reached}}};
  if (welcome.interfaces.size() == 1) return plans;
  const std::vector<os::Interface> interfaces = os::interfaces(os::Which::all);
  for (std::size_t number = 0; number < welcome.interfaces.size(); ++number) {
    if (number == welcome.reached) continue;
    RailPlan plan = plan_rail(from_peer(welcome.interfaces[number]), welcome.port, interfaces, plans);
    plan.interface = static_cast<std::uint16_t>(number);
    plans.push_back(std::move(plan));
  }
  return plans;
}

}  // namespace peerlane::peers
