#include "os/ip_address.hpp"

#include <arpa/inet.h>

#include <bit>

namespace peerlane::os {
namespace {

constexpr std::size_t ipv4_at = 12;
constexpr IpAddress any_ipv4{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}};

}  // namespace

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  IpAddress address = any_ipv4;
  if (::inet_pton(AF_INET, text.c_str(), &address.bytes[ipv4_at]) == 1) return address;
  if (::inet_pton(AF_INET6, text.substr(0, text.find('%')).c_str(), address.bytes.data()) == 1)
    return address;
  return std::nullopt;
}

bool IpAddress::is_ipv4() const { return common_prefix(any_ipv4) >= 96; }

bool IpAddress::is_loopback() const { return is_ipv4() ? bytes[ipv4_at] == 127 : common_prefix({}) == 127; }

bool IpAddress::is_link_local() const {
  return is_ipv4() ? bytes[ipv4_at] == 169 && bytes[ipv4_at + 1] == 254 : common_prefix({{0xfe, 0x80}}) >= 10;
}

bool IpAddress::is_wildcard() const { return *this == any_ipv4 || *this == IpAddress(); }

int IpAddress::common_prefix(const IpAddress& other) const {
  int bits = 0;
  for (std::size_t i = 0; i < bytes.size() && bits == static_cast<int>(8 * i); ++i)
    bits += std::countl_zero(static_cast<std::uint8_t>(bytes[i] ^ other.bytes[i]));
  return bits;
}

std::string to_string(const IpAddress& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool is_ipv4 = address.is_ipv4();
  ::inet_ntop(is_ipv4 ? AF_INET : AF_INET6, &address.bytes[is_ipv4 ? ipv4_at : 0], text.data(), text.size());
  return text.data();
}

}  // namespace peerlane::os
