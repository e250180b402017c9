#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "os/process.hpp"
#include "os/reactor.hpp"
#include "route/route.hpp"
#include "sync/outcome.hpp"
#include "sync/weak_list.hpp"
#include "wire/frame.hpp"
#include "wire/ticket.hpp"

namespace peerlane::peers {

/// What the handshake established.
struct Terms {
  wire::ContextId context{};
  std::string name;
  /// Both ends derive these two. They authenticate data sockets and bind proofs to this connection.
  std::uint64_t session = 0;
  wire::Bits128 session_key{};
  /// The connection was made with a context's address rather than a token.
  bool by_address = false;
  /// Where to dial for more sockets; nothing if the peer dialled us.
  std::optional<std::vector<os::Endpoint>> endpoints;
  route::Distance distance = route::Distance::network;
  route::LaneSet own_lanes;
  route::LaneSet peer_lanes;
  os::Duration peer_patience{};
  std::uint64_t address_space = 0;
  os::Process process;
  bool can_read_process = false;

  route::LaneSet common_lanes() const { return own_lanes & peer_lanes; }
};

/// One control connection to another context. Any thread may send; the control thread receives.
class Peer {
 public:
  Peer(Terms terms, os::SharedFd socket, os::Reactor& reactor)
      : terms_(std::move(terms)), socket_(std::move(socket)), reactor_(reactor) {}

  const Terms& terms() const { return terms_; }
  const std::string& name() const { return terms_.name; }

  /// Never blocks. Messages arrive in order, unless the peer is lost.
  template <class Message>
  void send(const Message& message) {
    send_frame(wire::to_frame(message));
  }

  /// True if the peer has handled all that was sent before the call. False at the deadline, or once it is
  /// lost.
  bool confirm(os::Deadline deadline);

  /// It was lost because it closed its context.
  bool said_goodbye() const { return said_goodbye_; }
  bool is_lost() const { return loss_.is_settled(); }
  /// Only once it is lost.
  const os::Failure& loss() const { return *loss_.failure(); }
  void throw_if_lost() const;

  /// Gives the peer up. The control thread then tells everybody.
  void drop(std::string_view cause);

  /// How a transfer fails that finds the peer gone.
  os::Failure lost_because(std::string_view cause) const;

  /// Keeps the first failure of a transfer, other than a cancellation, until `take_failure`.
  void note_failure(const os::Failure& failure);
  std::optional<os::Failure> take_failure();

  /// The transfers that have been started towards it.
  sync::WeakList<const sync::Outcome> transfers;
  /// It has sent messages, which can be received even after it is lost.
  std::atomic<bool> has_written = false;

 private:
  friend class Roster;

  struct Outgoing {
    std::string bytes;
    os::SharedFd attached;
    std::size_t sent = 0;
  };

  void send_frame(const wire::Frame& frame);
  void flush();
  bool is_flushed();
  void write_outbox();
  std::optional<wire::Frame> receive();
  void close_socket();

  Terms terms_;
  sync::Outcome loss_;
  std::atomic<bool> said_goodbye_ = false;
  // Counts of the frames that carry something for the application.
  std::atomic<std::uint64_t> sent_ = 0;
  std::atomic<std::uint64_t> asked_ = 0;
  std::atomic<std::uint64_t> confirmed_ = 0;
  std::atomic<std::uint64_t> handled_ = 0;
  unsigned fork_depth_ = os::fork_depth();

  std::mutex mutex_;
  os::SharedFd socket_;
  os::Reactor& reactor_;
  std::deque<Outgoing> outbox_;
  bool awaiting_room_ = false;
  std::optional<os::Failure> noted_failure_;

  // The control thread's alone.
  wire::FrameReader reader_{wire::max_frame_bytes};
  os::Deadline last_heard_ = os::Clock::now();
};

using SharedPeer = std::shared_ptr<Peer>;

}  // namespace peerlane::peers
