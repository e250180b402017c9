#include "peers/addresses.hpp"

#include <fmt/core.h>

#include <charconv>
#include <stdexcept>

#include "os/interfaces.hpp"

namespace peerlane::peers {
namespace {

constexpr std::size_t max_advertised = 8;

std::optional<os::Endpoint> parse_host_and_port(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find(':') != std::string_view::npos) {
    return std::nullopt;
  }
  os::Endpoint endpoint{std::string(host.empty() ? "0.0.0.0" : host)};
  const auto [end, error] =
      std::from_chars(text.data() + colon + 1, text.data() + text.size(), endpoint.port);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(endpoint) : std::nullopt;
}

os::Endpoint where_to_bind(std::string_view option) {
  if (option == "local") return {"127.0.0.1"};
  if (option == "auto") return {"0.0.0.0"};
  if (const auto endpoint = parse_host_and_port(option)) return *endpoint;
  std::string known;
  for (const os::Interface& interface : os::interfaces()) {
    if (interface.name == option) return {interface.address};
    known += (known.empty() ? "" : ", ") + interface.name;
  }
  throw std::invalid_argument(fmt::format(
      "listen='{}' is none of 'local', 'auto', an interface that is up ({}), 'host:port' or '[IPv6]:port'",
      option, known));
}

}  // namespace

TcpListener listen_as(std::string_view option) {
  TcpListener listener{os::listen_tcp(where_to_bind(option)), {}};
  const os::Endpoint bound = os::local_endpoint(listener.socket);
  if (bound.host != "0.0.0.0" && bound.host != "::") {
    listener.endpoints.push_back(bound);
    return listener;
  }
  for (const os::Interface& interface : os::interfaces()) {
    if (listener.endpoints.size() < max_advertised)
      listener.endpoints.push_back({interface.address, bound.port});
  }
  return listener;
}

}  // namespace peerlane::peers
