#include "wire/ticket.hpp"

#include <fmt/core.h>
#include <openssl/evp.h>

#include <algorithm>
#include <cctype>
#include <stdexcept>

#include "os/log.hpp"
#include "os/openssl.hpp"
#include "peerlane/error.hpp"
#include "wire/codec.hpp"

namespace peerlane::wire {
namespace {

// "pl", the format's version, and the kind.
constexpr std::string_view token_prefix = "pl1t.";
constexpr std::string_view address_prefix = "pl1a.";
constexpr std::size_t checksum_bytes = 4;
constexpr std::size_t longest_text = 8192;

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view white = " \t\r\n\v\f";
  text.remove_prefix(std::min(text.find_first_not_of(white), text.size()));
  return text.substr(0, text.find_last_not_of(white) + 1);
}

unsigned char* buffer_of(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

std::string to_base64url(std::string_view bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, '\0');
  text.resize(EVP_EncodeBlock(buffer_of(text), os::bytes_of(bytes), static_cast<int>(bytes.size())));
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  std::erase(text, '=');
  return text;
}

/// Lenient; the caller encodes the result again and compares.
std::string from_base64url(std::string text) {
  std::ranges::replace(text, '-', '+');
  std::ranges::replace(text, '_', '/');
  text.resize((text.size() + 3) / 4 * 4, 'A');
  std::string bytes(text.size(), '\0');
  bytes.resize(
      std::max(0, EVP_DecodeBlock(buffer_of(bytes), os::bytes_of(text), static_cast<int>(text.size()))));
  return bytes;
}

/// True for what begins with the prefix of any version.
bool has_prefix(std::string_view text) {
  if (!text.starts_with("pl")) return false;
  const std::size_t kind = text.find_first_not_of("0123456789", 2);
  return kind > 2 && kind < text.size() && (text.substr(kind, 2) == "t." || text.substr(kind, 2) == "a.");
}

/// True for a ticket in quotes, or one that has lost its first characters.
bool has_body(std::string_view text) {
  constexpr std::size_t shortest_body = 64;
  const auto is_base64url = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_';
  };
  const std::size_t end_of_prefix = std::min(text.find("1t."), text.find("1a."));
  if (end_of_prefix == std::string_view::npos) return false;
  const std::string_view body = text.substr(end_of_prefix + 3, shortest_body);
  return body.size() == shortest_body && std::ranges::all_of(body, is_base64url);
}

std::string_view why_not(std::string_view text, std::string_view prefix) {
  if (text.starts_with(token_prefix)) return "it is a token; pass it to open()";
  if (text.starts_with(address_prefix)) return "it is a context's address; pass it to connect()";
  if (has_prefix(text)) return "it comes from another version of peerlane; update this side";
  if (has_body(text)) return "its beginning is garbled; look for quotes or other stray characters";
  return prefix == token_prefix ? "pass what share() returned" : "pass the other context's address";
}

/// Anybody can compute the checksum. Each endpoint takes a thread, and is named if it does not answer.
Ticket tamed(Ticket ticket) {
  ticket.endpoints.resize(std::min(ticket.endpoints.size(), Ticket::max_endpoints));
  for (os::Endpoint& endpoint : ticket.endpoints) endpoint.host = os::printable(endpoint.host);
  return ticket;
}

Ticket parse(std::string_view given, std::string_view prefix, std::string_view kind) {
  const std::string_view text = trimmed(given);
  if (!text.starts_with(prefix)) {
    throw std::invalid_argument(fmt::format("this is not a peerlane {}, which begins with '{}': {}", kind,
                                            prefix, why_not(text, prefix)));
  }
  try {
    auto ticket = decode<Ticket>(from_base64url(std::string(text.substr(prefix.size(), longest_text))));
    if (to_text(ticket) == text) return tamed(std::move(ticket));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): reported like any other damage
  }
  throw std::invalid_argument(
      fmt::format("this {} is garbled or cut short; pass it on whole and unchanged", kind));
}

}  // namespace

std::string name_of(const ContextId& id) {
  std::string name;
  for (std::size_t i = 0; i < id.size() / 2; ++i) name += fmt::format("{:02x}", id[i]);
  return name;
}

std::string to_text(const Ticket& ticket) {
  std::string bytes = encode(ticket);
  bytes += encode(sign({}, "checksum", bytes)).substr(0, checksum_bytes);
  return std::string(ticket.share == Ticket::address ? address_prefix : token_prefix) + to_base64url(bytes);
}

bool looks_like_ticket(std::string_view text) { return has_prefix(trimmed(text)) || has_body(text); }

Ticket parse_token(std::string_view text) { return parse(text, token_prefix, "token"); }

Ticket parse_address(std::string_view text) { return parse(text, address_prefix, "address"); }

}  // namespace peerlane::wire
