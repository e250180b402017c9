#pragma once

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "os/socket.hpp"
#include "wire/secrets.hpp"

namespace peerlane::wire {

using ContextId = Bits128;

/// The short, public name of a context.
std::string name_of(const ContextId& id);

/// What an address or a token holds.
struct Ticket {
  /// Shares count from 1.
  static constexpr std::uint64_t address = 0;
  static constexpr std::size_t max_endpoints = 16;

  ContextId context{};
  std::uint64_t share = address;
  Bits128 secret{};
  /// For TCP. On its own machine a context is found by its id.
  std::vector<os::Endpoint> endpoints{};
  /// `os::network_namespace_id` of the context.
  std::uint32_t network_namespace = 0;

  auto fields() { return std::tie(context, share, secret, endpoints, network_namespace); }
};

std::string to_text(const Ticket& ticket);

/// True for what begins like an address or a token, sound or not.
bool looks_like_ticket(std::string_view text);

/// These ignore white space around the text. They throw `std::invalid_argument`, and never quote it.
/// The hosts are printable, and endpoints beyond the limit are left out.
Ticket parse_token(std::string_view text);
Ticket parse_address(std::string_view text);

}  // namespace peerlane::wire
