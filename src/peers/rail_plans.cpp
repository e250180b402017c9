#include "peers/rail_plans.hpp"

#include <map>

#include "peers/handshake.hpp"

namespace peerlane::peers {
namespace {

using os::IpAddress;

/// Of several interfaces in the far address's subnet, the kernel would always take the same. So this takes
/// the least used one's address, and a machine that routes by source then sends by that interface.
std::optional<IpAddress> source_among_neighbours(const IpAddress& far,
                                                 const std::vector<os::Interface>& interfaces,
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
  return by_use.size() > 1 ? std::optional(by_use.begin()->second) : std::nullopt;
}

/// Nothing if there is no route.
std::optional<RailPlan> plan_rail(const route::Nic& far, std::uint16_t port,
                                  const std::vector<os::Interface>& interfaces,
                                  const std::vector<RailPlan>& earlier) {
  std::optional<RailPlan> plan;
  for (const IpAddress& address : far.addresses) {
    const os::Endpoint endpoint{to_string(address), port};
    if (const auto source = plan ? std::nullopt : source_among_neighbours(address, interfaces, earlier))
      return RailPlan{{Lane::tcp, nic_with(interfaces, *source), far}, 0, {endpoint}, to_string(*source)};
    const std::optional<IpAddress> source = os::source_towards(endpoint.host);
    if (!source) continue;
    if (!plan) plan = RailPlan{{Lane::tcp, nic_with(interfaces, *source), far}};
    plan->endpoints.push_back(endpoint);
  }
  return plan;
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
  const std::vector<os::Interface> interfaces = os::interfaces();
  for (std::size_t number = 0; number < welcome.interfaces.size(); ++number) {
    const route::Nic far = from_peer(welcome.interfaces[number]);
    std::optional<RailPlan> plan =
        number != welcome.reached ? plan_rail(far, welcome.port, interfaces, plans) : std::nullopt;
    if (!plan) continue;
    plan->interface = static_cast<std::uint16_t>(number);

    plans.push_back(std::move(*plan));
  }
  return plans;
}

}  // namespace peerlane::peers
