#pragma once

#include <vector>

#include "copier/pipeline.hpp"
#include "lanes/channel.hpp"
#include "peers/peer.hpp"

namespace peerlane::transfer {

/// The most runs that one system call takes.
constexpr std::size_t max_batch_runs = 1024;

/// Replaces `batch` with a cursor's next runs, up to `bytes` of them. Gives their length.
std::uint64_t take_batch(layout::Cursor& cursor, std::uint64_t bytes, std::vector<iovec>& batch);

/// A channel to a peer, used by one thread that blocks on it. A link that has thrown is out of step and must
/// be dropped. It throws `PeerLost` once the peer is lost, and drops a peer that stalls it.
class Link {
 public:
  using Flow = lanes::Channel::Flow;

  Link(std::unique_ptr<lanes::Channel> channel, peers::SharedPeer peer, os::Duration patience)
      : channel_(std::move(channel)), peer_(std::move(peer)), patience_(patience) {}

  lanes::Channel& channel() const { return *channel_; }
  os::Duration patience() const { return patience_; }
  const peers::SharedPeer& peer() const { return peer_; }

  /// `task` runs now and then while the link waits for the peer.
  void while_waiting(os::Task task) { idle_ = std::move(task); }

  template <class Message>
  void send(const Message& message) {
    std::string bytes = wire::to_frame(message).on_the_wire();
    move_buffer(Flow::out, std::as_writable_bytes(std::span(bytes)), {});
  }

  template <class Message>
  Message receive() {
    return wire::from_frame<Message>(receive_frame());
  }

  /// The first message on a channel that is a bare Unix socket. A descriptor may travel with it.
  template <class Message>
  void send_first(const Message& message) {
    send_first_frame(wire::to_frame(message));
  }

  template <class Message>
  Message receive_first() {
    return wire::from_frame<Message>(receive_first_frame());
  }

  wire::Frame receive_first_frame();

  /// Sends or receives a range of an operand, in place or in long runs where it can, and otherwise through
  /// the pipeline. Ends early if `stop` says so. Gives how many bytes crossed the channel.
  std::uint64_t move(Flow flow, const copier::Operand& operand, layout::Range range,
                     const copier::Stop& stop);

  /// Blocks until bytes can move. False if `stop` says so first.
  bool await(Flow flow, const copier::Stop& stop);
  /// The same for anything else that the other end must do. `wait` gives false at its deadline.
  bool await(const std::function<bool(os::Deadline)>& wait, const copier::Stop& stop);

  /// Sends zeros, or discards what comes.
  void skip(Flow flow, std::uint64_t bytes);

 private:
  wire::Frame receive_frame();
  void send_first_frame(const wire::Frame& frame);
  std::uint64_t move_in_place(Flow flow, const layout::Sequence& sequence, layout::Range range,
                              const copier::Stop& stop);
  std::uint64_t move_directly(Flow flow, const layout::Sequence& sequence, layout::Range range,
                              const copier::Stop& stop);
  std::uint64_t move_buffer(Flow flow, std::span<std::byte> buffer, const copier::Stop& stop);
  std::uint64_t move_buffers(Flow flow, std::span<iovec> buffers, const copier::Stop& stop);

  std::unique_ptr<lanes::Channel> channel_;
  peers::SharedPeer peer_;
  os::Duration patience_;
  os::Task idle_;
  std::vector<iovec> batch_;
};

}  // namespace peerlane::transfer
