#include "bench/bare_sockets.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>
#include <random>
#include <utility>

#include "bench/memory.hpp"
#include "os/interfaces.hpp"
#include "peerlane/error.hpp"

namespace peerlane::cli {
namespace {

constexpr timeval patience{.tv_sec = 30, .tv_usec = 0};

struct Greeting {
  std::uint64_t ticket = 0;
  std::uint64_t part = 0;
};

std::size_t checked(ssize_t result, const char* doing) {
  if (result < 0) os::throw_errno(doing);
  return result;
}

template <typename T>
std::span<std::byte> raw(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

void send_all(const os::Fd& socket, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(send(socket.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
    bytes = bytes.subspan(checked(sent, "sending on a bare socket"));
  }
}

void receive_all(const os::Fd& socket, std::span<std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t received = TEMP_FAILURE_RETRY(recv(socket.get(), bytes.data(), bytes.size(), 0));
    if (received == 0) throw PeerLost("the far side closed a bare socket");
    bytes = bytes.subspan(checked(received, "receiving on a bare socket"));
  }
}

template <typename T>
void set_option(const os::Fd& socket, int level, int name, const T& value) {
  checked(setsockopt(socket.get(), level, name, &value, sizeof value), "setting a socket option");
}

/// A TCP socket, and the numeric address to which it is about to be bound or connected.
struct Endpoint {
  std::shared_ptr<addrinfo> address;
  os::Fd socket;
};

Endpoint make_endpoint(const std::string& host, const std::string& port) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), port.c_str(), &hints, &found)) {
    throw Error(fmt::format("cannot use the address {}: {}", host, gai_strerror(error)));
  }
  Endpoint endpoint{
      {found, freeaddrinfo},
      os::Fd::checked(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "opening a socket")};
  set_option(endpoint.socket, IPPROTO_TCP, TCP_NODELAY, 1);
  return endpoint;
}

SocketAddress local_address_of(int fd) {
  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  checked(getsockname(fd, address, &size), "reading a socket's address");
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), port.data()};
}

/// The only TCP connections that this process has made are the library's. Inherited ones lack `FD_CLOEXEC`.
std::vector<std::string> hosts_of_tcp_lane() {
  std::vector<std::string> hosts;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    if (fcntl(fd, F_GETFD) != FD_CLOEXEC || getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) != 0)
      continue;
    if (peer.ss_family == AF_INET || peer.ss_family == AF_INET6) hosts.push_back(local_address_of(fd).host);
  }
  if (hosts.empty()) throw Error("found no connection of the tcp lane to compare bare sockets with");
  return hosts;
}

/// A listener on "::" sees IPv4 addresses in IPv6's form, which a client without IPv6 could not dial.
std::string host_of_tcp_lane_on(const std::string& name) {
  const std::vector<std::string> hosts = hosts_of_tcp_lane();
  for (const os::Interface& interface : os::interfaces()) {
    for (const std::string& host : hosts) {
      const std::optional<os::IpAddress> ip = os::IpAddress::parse(host);
      if (interface.name == name && ip && interface.has(*ip)) return to_string(*ip);
    }
  }
  return hosts.front();
}

os::Fd listen_on(const std::string& host) {
  auto [address, socket] = make_endpoint(host, "0");
  checked(bind(socket.get(), address->ai_addr, address->ai_addrlen), "binding a bare socket");
  checked(listen(socket.get(), SOMAXCONN), "listening on a bare socket");
  return std::move(socket);
}

}  // namespace

SocketServer::SocketServer(const std::vector<std::string>& interfaces, Tensor buffer)
    : buffer_(std::move(buffer)) {
  std::random_device random;
  offer_.ticket = std::uniform_int_distribution<std::uint64_t>()(random);
  for (const std::string& interface : interfaces) {
    const std::string host = host_of_tcp_lane_on(interface);
    if (!listeners_.contains(host)) listeners_.emplace(host, listen_on(host));
    offer_.addresses.push_back({host, local_address_of(listeners_.at(host).get()).port});
  }
  for (const SocketAddress& address : offer_.addresses) {
    threads_.emplace_back([this, &listener = listeners_.at(address.host)](const std::stop_token& stop) {
      const std::stop_callback wake(stop, [&] { shutdown(listener.get(), SHUT_RDWR); });
      while (!stop.stop_requested()) {
        try {
          serve(stop, listener);
        } catch (const std::exception&) {
          // The connection has ended. If that was too soon, the client says so.
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
      }
    });
  }
}

void SocketServer::serve(const std::stop_token& stop, const os::Fd& listener) const {
  const os::Fd socket = os::Fd::checked(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accepting");
  const std::stop_callback wake(stop, [&] { shutdown(socket.get(), SHUT_RDWR); });
  Greeting greeting;
  receive_all(socket, raw(greeting));
  if (greeting.ticket != offer_.ticket || greeting.part >= offer_.addresses.size()) return;
  const auto count = static_cast<int>(offer_.addresses.size());
  const std::span<std::byte> part = part_of(bytes_of(buffer_), static_cast<int>(greeting.part), count);
  for (Op op{};;) {
    receive_all(socket, raw(op));
    if (op == Op::get) {
      send_all(socket, part);
    } else {
      receive_all(socket, part);
      send_all(socket, raw(op));
    }
  }
}

SocketClient::SocketClient(const SocketOffer& offer, const std::vector<std::string>& interfaces,
                           Tensor buffer)
    : buffer_(std::move(buffer)), team_(static_cast<int>(interfaces.size())) {
  for (std::size_t part = 0; part < interfaces.size(); ++part) {
    auto [address, socket] = make_endpoint(offer.addresses.at(part).host, offer.addresses.at(part).port);
    // Of several interfaces in one subnet, the kernel would always take the same. An old one may refuse.
    if (const std::string& name = interfaces[part]; !name.empty())
      setsockopt(socket.get(), SOL_SOCKET, SO_BINDTODEVICE, name.data(), name.size());
    set_option(socket, SOL_SOCKET, SO_RCVTIMEO, patience);
    set_option(socket, SOL_SOCKET, SO_SNDTIMEO, patience);
    checked(connect(socket.get(), address->ai_addr, address->ai_addrlen), "connecting a bare socket");
    Greeting greeting{offer.ticket, part};
    send_all(socket, raw(greeting));
    sockets_.push_back(std::move(socket));
  }
}

void SocketClient::copy(Op op) {
  team_.run([&](int member) {
    const os::Fd& socket = sockets_[member];
    const std::span<std::byte> part = part_of(bytes_of(buffer_), member, team_.size());
    Op message = op;
    send_all(socket, raw(message));
    if (op == Op::put) send_all(socket, part);
    receive_all(socket, op == Op::get ? part : raw(message));
  });
}

}  // namespace peerlane::cli
