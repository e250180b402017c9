#include "wire/packed_address.hpp"

#include <fmt/core.h>

#include <stdexcept>

#include "peerlane/error.hpp"
#include "wire/codec.hpp"

namespace peerlane::wire {
namespace {

enum class Form : std::uint8_t { ipv4, ipv6, text };
constexpr Form last_of(Form) { return Form::text; }

using Ipv4 = std::array<std::uint8_t, 4>;

std::string pack(const os::Endpoint& endpoint) {
  const auto ip = os::IpAddress::parse(endpoint.host);
  const bool has_zone = endpoint.host.find('%') != std::string::npos;
  if (!ip || has_zone) return encode(Form::text, endpoint.host, endpoint.port);
  if (!ip->is_ipv4()) return encode(Form::ipv6, *ip, endpoint.port);
  Ipv4 number{};
  std::ranges::copy(std::span(ip->bytes).last<4>(), number.begin());
  return encode(Form::ipv4, number, endpoint.port);
}

template <class T>
T take(Reader& reader) {
  T value{};
  reader.get(value);
  return value;
}

std::string take_host(Reader& reader) {
  const auto form = take<Form>(reader);
  if (form == Form::text) return take<std::string>(reader);
  if (form == Form::ipv6) return to_string(take<os::IpAddress>(reader));
  const auto number = take<Ipv4>(reader);
  return fmt::format("{}.{}.{}.{}", number[0], number[1], number[2], number[3]);
}

}  // namespace

std::string pack(const Ticket& address, std::size_t room) {
  const std::string head = encode(address.context, address.secret, address.network_namespace);
  std::uint8_t count = 0;
  std::string endpoints;
  for (const os::Endpoint& endpoint : address.endpoints) {
    const std::string packed = pack(endpoint);
    if (head.size() + sizeof count + endpoints.size() + packed.size() > room) continue;
    endpoints += packed;
    ++count;
  }
  if (count == 0)
    throw std::invalid_argument(fmt::format("none of the address's endpoints fits into {} bytes", room));
  return head + encode(count) + endpoints;
}

Ticket unpack(std::string_view bytes) {
  try {
    Reader reader(bytes);
    Ticket address;
    reader.get(address.context);
    reader.get(address.secret);
    reader.get(address.network_namespace);
    const auto count = take<std::uint8_t>(reader);
    if (count == 0 || count > Ticket::max_endpoints) throw_malformed();
    address.endpoints.resize(count);
    for (os::Endpoint& endpoint : address.endpoints) {
      endpoint.host = take_host(reader);
      reader.get(endpoint.port);
    }
    return address;
  } catch (const Error&) {
    throw std::invalid_argument("these bytes hold no packed address, or only part of one");
  }
}

}  // namespace peerlane::wire
