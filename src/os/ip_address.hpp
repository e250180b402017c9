#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace peerlane::os {

/// In IPv6's form, into which IPv4 is mapped. A RoCE GID is one too.
struct IpAddress {
  std::array<std::uint8_t, 16> bytes{};

  /// Nothing unless it is numeric. A zone is ignored.
  static std::optional<IpAddress> parse(const std::string& text);

  bool is_ipv4() const;
  bool is_loopback() const;
  bool is_link_local() const;
  bool is_wildcard() const;
  /// How many of the 128 bits the two begin with alike.
  int common_prefix(const IpAddress& other) const;

  friend bool operator==(const IpAddress&, const IpAddress&) = default;
};

std::string to_string(const IpAddress& address);

}  // namespace peerlane::os
