#include "peers/rail_plans.hpp"

#include "peers/handshake.hpp"

namespace peerlane::peers {
namespace {

using os::IpAddress;

/// Of several interfaces in the far address's subnet, the kernel would always take the same.
std::optional<RailPlan> plan_rail(const route::Nic& far, const std::vector<os::Interface>& interfaces,
                                  const std::vector<RailPlan>& earlier) {
  const auto use = [&](const os::Interface* interface) {
    return std::ranges::count(earlier, interface->name,
                              [](const RailPlan& plan) { return plan.ends.near.name; });
  };
  for (const IpAddress& address : far.addresses) {
    const std::optional<IpAddress> source = os::source_towards(to_string(address));
    if (!source) continue;
    std::vector<const os::Interface*> neighbours;
    for (const os::Interface& interface : interfaces) {
      if (interface.is_in_subnet_of(address)) neighbours.push_back(&interface);
    }
    if (neighbours.size() < 2) return RailPlan{{Lane::tcp, nic_with(interfaces, *source), far}};
    const os::Interface& least_used = *std::ranges::min(neighbours, {}, use);
    return RailPlan{.ends = {Lane::tcp, nic_of(least_used), far}, .leave_by = least_used.name};
  }
  return std::nullopt;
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
        number != welcome.reached ? plan_rail(far, interfaces, plans) : std::nullopt;
    if (!plan) continue;
    plan->interface = static_cast<std::uint16_t>(number);
    for (const IpAddress& address : far.addresses)
      plan->endpoints.push_back({to_string(address), welcome.port});
    plans.push_back(std::move(*plan));
  }
  return plans;
}

}  // namespace peerlane::peers
