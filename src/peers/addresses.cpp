#include "peers/addresses.hpp"

#include <fmt/core.h>

#include <charconv>

#include <algorithm>
#include <stdexcept>

#include "peerlane/error.hpp"
#include "peers/rail_plans.hpp"

namespace peerlane::peers {
namespace {

using os::IpAddress;
using Reach = os::Interface::Reach;

constexpr std::size_t max_addresses_a_rail = 4;

std::vector<std::string> split_at_commas(std::string_view text) {
  std::vector<std::string> parts(text.empty() ? 0 : 1);
  for (const char c : text) {
    if (c == ',') parts.emplace_back();
    if (c != ',' && (c != ' ' || !parts.back().empty())) parts.back() += c;
  }
  return parts;
}

struct Spelled {
  std::string host;
  std::optional<std::uint16_t> port{};
};

/// A bare IPv6 address has no port. Throws `std::invalid_argument`.
Spelled split_off_port(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  const bool has_port = colon != std::string_view::npos &&
                        (text.find(':') == colon || (text.starts_with('[') && text[colon - 1] == ']'));
  std::string_view host = has_port ? text.substr(0, colon) : text;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  Spelled spelled{std::string(host)};
  if (!has_port) return spelled;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + colon + 1, end, spelled.port.emplace());
  if (parsed.ec != std::errc() || parsed.ptr != end)
    throw std::invalid_argument("a port is a number up to 65535");
  return spelled;
}

/// The numeric hosts to bind to.
std::vector<std::string> hosts_meant(const Spelled& spelled, const std::vector<os::Interface>& interfaces) {
  if (spelled.host == "local") return {"127.0.0.1"};
  if (spelled.host == "auto" || (spelled.host.empty() && spelled.port)) {
    const auto has_ipv6 = [](const os::Interface& each) { return !each.addresses.back().ip.is_ipv4(); };
    return {std::ranges::any_of(interfaces, has_ipv6) ? "::" : "0.0.0.0"};
  }
  if (IpAddress::parse(spelled.host)) return {spelled.host};
  std::vector<std::string> hosts;
  const std::vector<std::string> names = split_at_commas(spelled.host);
  for (const std::string& name : names) {
    const auto interface = std::ranges::find(interfaces, name, &os::Interface::name);
    if (interface == interfaces.end() && names.size() == 1 && spelled.port) return os::numeric_hosts(name);
    if (interface == interfaces.end())
      throw std::invalid_argument(fmt::format("'{}' is not such an interface", name));
    for (const auto& address : interface->addresses) {
      if (std::ranges::count(hosts, to_string(address.ip)) == 0) hosts.push_back(to_string(address.ip));
    }
  }
  if (hosts.empty()) throw std::invalid_argument("it is empty");
  return hosts;
}

/// Drops the IPv6 hosts that cannot be bound, as one that is still being checked for duplicates.
TcpListener bind_all(std::vector<std::string>& hosts, std::uint16_t port) {
  TcpListener listener{{}, port};
  std::erase_if(hosts, [&](const std::string& host) {
    try {
      listener.sockets.push_back(os::listen_tcp({host, listener.port}));
    } catch (const Error&) {
      if (listener.sockets.empty() || IpAddress::parse(host)->is_ipv4()) throw;
      return true;
    }
    listener.port = os::local_endpoint(listener.sockets.back()).port;
    return false;
  });
  return listener;
}

void offer_every_interface(TcpListener& listener, const std::vector<os::Interface>& interfaces,
                           bool only_ipv4) {
  for (const os::Interface& interface : interfaces) {
    route::Nic nic = nic_of(interface);
    if (only_ipv4) std::erase_if(nic.addresses, [](const IpAddress& address) { return !address.is_ipv4(); });
    // Loopback would lead a peer on another machine to itself.
    if (nic.addresses.empty() || (interface.reach == Reach::loopback && !listener.interfaces.empty()))
      continue;
    listener.interfaces.push_back(std::move(nic));
    if (interface.reach == Reach::network) ++listener.rail_count;
  }
}

void offer_hosts(TcpListener& listener, const std::vector<os::Interface>& interfaces,
                 const std::vector<std::string>& hosts) {
  for (const std::string& host : hosts) {
    // With its zone, if it has one.
    if (host.find('%') != std::string::npos) {
      listener.endpoints.push_back({host, listener.port});
      continue;
    }
    route::Nic nic = nic_with(interfaces, *IpAddress::parse(host));
    const auto known = std::ranges::find(listener.interfaces, nic.name, &route::Nic::name);
    known != listener.interfaces.end() ? known->addresses.push_back(nic.addresses.front())
                                       : listener.interfaces.push_back(std::move(nic));
  }
  listener.rail_count = listener.interfaces.size();
}

/// Each interface's first address comes before any second one, in case the list is cut.
void list_endpoints(TcpListener& listener) {
  const std::span interfaces(listener.interfaces);
  for (const auto group : {interfaces.first(listener.rail_count), interfaces.subspan(listener.rail_count)}) {
    for (std::size_t rank = 0; rank < max_addresses_a_rail; ++rank) {
      for (const route::Nic& nic : group) {
        if (rank < nic.addresses.size())
          listener.endpoints.push_back({to_string(nic.addresses[rank]), listener.port});
      }
    }
  }
}

std::vector<Spelled> parse_advertised(std::string_view advertise) {
  std::vector<Spelled> advertised;
  try {
    for (const std::string& text : split_at_commas(advertise)) {
      const Spelled& spelled = advertised.emplace_back(split_off_port(text));
      const std::optional<IpAddress> number = IpAddress::parse(spelled.host);
      const auto is_of_a_name = [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_';
      };
      const bool is_name = !spelled.host.empty() && spelled.host.size() < 256 &&
                           std::ranges::all_of(spelled.host, is_of_a_name);
      if ((number ? number->is_wildcard() : !is_name) || spelled.port == 0)
        throw std::invalid_argument("it must be what others dial: 'host', 'host:port' or '[IPv6]:port'");
    }
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(fmt::format("advertise='{}': {}", advertise, error.what()));
  }
  return advertised;
}

}  // namespace

TcpListener listen_as(std::string_view listen, std::string_view advertise) {
  const std::vector<Spelled> advertised = parse_advertised(advertise);
  if (listen == "local" && !advertised.empty())
    throw std::invalid_argument(
        "advertise needs a context that listens beyond this machine; set listen=\"auto\" too");
  const std::vector<os::Interface> interfaces =
      listen == "local" ? std::vector<os::Interface>() : os::interfaces();
  Spelled spelled;
  std::vector<std::string> hosts;
  try {
    spelled = split_off_port(listen);
    hosts = hosts_meant(spelled, interfaces);
  } catch (const std::exception& error) {
    std::string names;
    for (const os::Interface& interface : interfaces) names += (names.empty() ? "" : ", ") + interface.name;
    throw std::invalid_argument(
        fmt::format("listen='{}' is none of 'local', 'auto', interfaces that are up ({}), an IP address, "
                    "'host:port' or '[IPv6]:port': {}",
                    listen, names, error.what()));
  }

  TcpListener listener = bind_all(hosts, spelled.port.value_or(0));
  for (const auto& [host, port] : advertised)
    listener.endpoints.push_back({host, port.value_or(listener.port)});
  const IpAddress first = *IpAddress::parse(hosts.front());
  first.is_wildcard() ? offer_every_interface(listener, interfaces, first.is_ipv4())
                      : offer_hosts(listener, interfaces, hosts);
  list_endpoints(listener);
  listener.endpoints.resize(std::min(listener.endpoints.size(), wire::Ticket::max_endpoints));
  listener.rail_count = std::min(listener.rail_count, max_rails);
  return listener;
}

void TcpListener::describe_in(wire::Welcome& welcome, const os::Fd& arrived) const {
  const IpAddress address = local_address(arrived);
  const auto reached = std::ranges::find_if(
      interfaces, [&](const route::Nic& nic) { return std::ranges::count(nic.addresses, address) > 0; });
  welcome.port = port;
  welcome.interfaces.assign(interfaces.begin(), interfaces.begin() + static_cast<std::ptrdiff_t>(rail_count));
  welcome.reached =
      static_cast<std::uint16_t>(std::min<std::size_t>(reached - interfaces.begin(), rail_count));
  if (welcome.reached == rail_count)
    welcome.interfaces.push_back(reached != interfaces.end() ? *reached : route::Nic{to_string(address)});
  for (route::Nic& nic : welcome.interfaces)
    nic.addresses.resize(std::min(nic.addresses.size(), max_addresses_a_rail));
}

bool are_all_loopback(std::span<const os::Endpoint> endpoints) {
  return std::ranges::all_of(endpoints, [](const os::Endpoint& endpoint) {
    const std::optional<IpAddress> address = IpAddress::parse(endpoint.host);
    return address && address->is_loopback();
  });
}

}  // namespace peerlane::peers
