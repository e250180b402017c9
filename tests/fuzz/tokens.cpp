// Addresses and tokens. Nothing here dials one.

#include <stdexcept>

#include "fuzz/target.hpp"
#include "peerlane/error.hpp"
#include "wire/codec.hpp"
#include "wire/packed_address.hpp"
#include "wire/ticket.hpp"

namespace peerlane::fuzz {
namespace {

using wire::Ticket;

std::optional<Ticket> parsed(std::string_view text) {
  std::optional<Ticket> ticket;
  const bool is_token = accepts<std::invalid_argument>([&] { ticket = wire::parse_token(text); });
  const bool is_address = accepts<std::invalid_argument>([&] { ticket = wire::parse_address(text); });
  const bool looks_like_one = wire::looks_like_ticket(text);
  if (!ticket) return std::nullopt;
  require(is_token != is_address && is_address == (ticket->share == Ticket::address), "it is of one kind");
  require(looks_like_one, "a ticket cannot pass for a name");
  require(ticket->endpoints.size() <= Ticket::max_endpoints, "its endpoints are within the limit");
  for (const os::Endpoint& endpoint : ticket->endpoints) require_printable(endpoint.host);
  return ticket;
}

/// No mutation of the text gets past the checksum, which anybody can compute.
void try_with_checksum(Ticket forged) {
  constexpr std::size_t surely_short = 4096;
  const std::string text = wire::to_text(forged);
  const std::optional<Ticket> ticket = parsed(" " + text + "\n");
  require(ticket || text.size() > surely_short, "what was written can be read");
  if (!ticket) return;
  require(!parsed(text.substr(0, text.size() - 1)) && !parsed(text + "A"), "another length is noticed");
  for (std::size_t i = 0; i < ticket->endpoints.size(); ++i)
    require(ticket->endpoints[i].port == forged.endpoints[i].port, "the ports are kept");
  forged.endpoints = ticket->endpoints;
  require(wire::encode(forged) == wire::encode(*ticket), "all else is kept");
}

}  // namespace

void try_input(std::string_view input) {
  parsed(input);
  if (Ticket packed; accepts<std::invalid_argument>([&] { packed = wire::unpack(input); }))
    try_with_checksum(packed);
  if (Ticket forged; accepts<Error>([&] { forged = wire::decode<Ticket>(input); })) try_with_checksum(forged);
}

std::vector<std::string> seeds() {
  const Ticket token{{1}, 5, {2}, {{"::1", 7000}, {"host.invalid", 1}}, 3};
  const Ticket crowded{.endpoints = std::vector<os::Endpoint>(Ticket::max_endpoints)};
  return {wire::to_text(token), wire::to_text({}), wire::encode(token), wire::encode(crowded),
          wire::pack(token, 116)};
}

}  // namespace peerlane::fuzz
