#pragma once

// The packets between one queue pair's requester and the other's responder.
//
// Nothing is ever lost on the socket, and nothing is sent twice. A packet that a real network would drop
// waits in the inbox instead, and the responder tells the requester so. Only that starts the requester's
// clock, so a process that is merely stopped or slow causes no timeout.

#include <poll.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>

#include "descriptor.hpp"
#include "device.hpp"

namespace peerlane::sim::verbs {

constexpr std::size_t packet_bytes = std::size_t{64} << 10;
/// How many packets one sender may make before others get their turn.
constexpr int packets_per_turn = 16;

enum class Hearing { listening, deaf, no_receive_posted };

/// The payload of a connection's first packet.
struct Greeting {
  std::uint32_t source = 0;
  std::uint32_t destination = 0;
  std::uint32_t first_psn = 0;
  ibv_mtu mtu{};
  Path path;
};

struct Header {
  enum class Kind { greeting, request, read_data, verdict, notice };

  Kind kind{};
  // Of a request. Each of its packets repeats them.
  ibv_wr_opcode opcode{};
  std::uint64_t address = 0;
  std::uint32_t key = 0;
  std::uint32_t length = 0;
  std::uint32_t immediate = 0;
  std::uint32_t solicited = 0;
  // Of a verdict.
  ibv_wc_status status{};
  // Of a notice.
  Hearing hearing{};
  std::uint32_t rnr_timer = 0;
};

class Packet {
 public:
  explicit Packet(const Header& header, std::size_t bytes = 0)
      : header(header), storage_(new std::byte[bytes]), payload_(storage_.get(), bytes) {}

  [[nodiscard]] std::span<std::byte> payload() const { return payload_; }
  void consume(std::size_t bytes) { payload_ = payload_.subspan(bytes); }

  Header header;
  bool held = false;  ///< It came while the device was delayed.

 private:
  std::unique_ptr<std::byte[]> storage_;
  std::span<std::byte> payload_;
};

class Wire {
 public:
  explicit Wire(Descriptor socket = Descriptor());
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  ~Wire() { hang_up(); }

  /// Also empties the inbox.
  void hang_up();
  void attach(Descriptor socket);

  /// Once it is closed it takes every packet, and drops it.
  [[nodiscard]] bool is_closed() const { return socket_.get() < 0; }
  [[nodiscard]] bool has_room() const { return !unsent_; }
  /// Needs room.
  void send(Packet packet);

  [[nodiscard]] pollfd interest() const;
  /// Sends what was left, and moves what has come to the inbox.
  void exchange();

  std::deque<Packet> inbox;

 private:
  void send_unsent();

  Descriptor socket_;
  std::optional<Packet> unsent_;
};

}  // namespace peerlane::sim::verbs
