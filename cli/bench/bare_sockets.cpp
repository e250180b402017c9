#include "bench/bare_sockets.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <array>
#include <filesystem>
#include <memory>
#include <random>
#include <utility>

#include "bench/memory.hpp"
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

SocketOffer local_address_of(int fd) {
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
std::string host_of_tcp_lane() {
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    const int fd = std::stoi(entry.path().filename());
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    if (fcntl(fd, F_GETFD) != FD_CLOEXEC || getpeername(fd, reinterpret_cast<sockaddr*>(&peer), &size) != 0)
      continue;
    if (peer.ss_family == AF_INET || peer.ss_family == AF_INET6) return local_address_of(fd).host;
  }
  throw Error("found no connection of the tcp lane to compare bare sockets with");
}

os::Fd listen_on(const std::string& host) {
  auto [address, socket] = make_endpoint(host, "0");
  checked(bind(socket.get(), address->ai_addr, address->ai_addrlen), "binding a bare socket");
  checked(listen(socket.get(), SOMAXCONN), "listening on a bare socket");
  return std::move(socket);
}

}  // namespace

SocketServer::SocketServer(int count, Tensor buffer)
    : buffer_(std::move(buffer)),
      listener_(listen_on(host_of_tcp_lane())),
      offer_(local_address_of(listener_.get())) {
  std::random_device random;
  offer_.ticket = std::uniform_int_distribution<std::uint64_t>()(random);
  for (int i = 0; i < count; ++i) {
    threads_.emplace_back([this, count](const std::stop_token& stop) {
      const std::stop_callback wake(stop, [this] { shutdown(listener_.get(), SHUT_RDWR); });
      while (!stop.stop_requested()) {
        try {
          serve(stop, count);
        } catch (const std::exception&) {
          // The connection has ended. If that was too soon, the client says so.
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
      }
    });
  }
}

void SocketServer::serve(const std::stop_token& stop, int count) const {
  const os::Fd socket =
      os::Fd::checked(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accepting");
  const std::stop_callback wake(stop, [&] { shutdown(socket.get(), SHUT_RDWR); });
  Greeting greeting;
  receive_all(socket, raw(greeting));
  if (greeting.ticket != offer_.ticket) return;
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

SocketClient::SocketClient(const SocketOffer& offer, int count, Tensor buffer)
    : buffer_(std::move(buffer)), team_(count) {
  for (int part = 0; part < count; ++part) {
    auto [address, socket] = make_endpoint(offer.host, offer.port);
    set_option(socket, SOL_SOCKET, SO_RCVTIMEO, patience);
    set_option(socket, SOL_SOCKET, SO_SNDTIMEO, patience);
    checked(connect(socket.get(), address->ai_addr, address->ai_addrlen), "connecting a bare socket");
    Greeting greeting{offer.ticket, static_cast<std::uint64_t>(part)};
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
