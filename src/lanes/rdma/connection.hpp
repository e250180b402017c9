#pragma once

#include <array>
#include <deque>
#include <functional>
#include <mutex>

#include "os/connected_socket.hpp"
#include "verbs/queue_pair.hpp"

namespace peerlane::lanes::rdma {

/// A queue pair as a stream of bytes, which are sent in small packets. Beside that it moves registered
/// memory.
class Connection final : public os::ByteStream {
 public:
  static constexpr std::uint32_t packet_bytes = 4096;

  /// What has happened since the connection was made.
  struct Progress {
    /// Those of the other end's that have come.
    std::uint64_t slices = 0;
    std::uint64_t credits = 0;
    /// This end's requests. Only a signalled one is known to be complete, with those before it.
    std::uint64_t posted = 0;
    std::uint64_t completed = 0;
    /// How many more a chain may have.
    std::uint64_t room = 0;
  };
  using Condition = std::function<bool(const Progress&)>;

  /// The connection breaks when its `lifeline` does. One within this process needs none.
  Connection(const verbs::Port& port, const verbs::Gid& gid, os::SharedSocket lifeline);

  const verbs::Port& port() const { return port_; }
  verbs::Address address() const { return pair_->address(); }
  void join(const verbs::Address& other, os::Duration patience) { pair_->join(other, patience); }

  std::size_t send_some(std::span<const iovec> buffers, const os::Fd* attached) override;
  std::size_t receive_some(std::span<const iovec> buffers, os::SharedFd* attached) override;
  bool wait(Flow flow, os::Deadline deadline) override;
  const os::Fd& fd() const override { return events_; }
  bool has_read_ahead() const override;
  void shut() override;

  /// `receive_some` without a system call, for a caller who will `wait` rather than watch `fd`.
  std::size_t take_some(std::span<const iovec> buffers);

  // Each of these needs room for its requests.

  /// READs or WRITEs, of which the last is signalled.
  void post_chain(std::span<const verbs::Request> chain);
  /// A WRITE that the other end counts among its slices.
  void post_slice(verbs::Request write, bool signalled);
  void post_credit();

  Progress progress();
  /// Polls for a moment, and then sleeps. False at the deadline.
  bool await(os::Deadline deadline, const Condition& condition);

  /// The work requests, receives included, since the last call.
  std::uint64_t take_request_count();

  /// Destroys the queue pair, so that nothing more lands or is read. It may be repeated.
  void sever();

 private:
  static constexpr std::size_t send_packets = 8;
  using Packet = std::array<std::byte, packet_bytes>;
  struct alignas(4096) Packets {
    std::array<Packet, send_packets> out;
    std::array<Packet, verbs::QueuePair::receive_depth> in;
  };

  struct Unread {
    std::uint64_t packet;
    std::uint32_t from;
    std::uint32_t end;
  };

  // These need the lock.
  void post(verbs::Request request, bool signalled);
  void expect_into(std::uint64_t packet);
  void poll();
  void rest();
  void throw_if_broken() const;
  bool can_send() const;
  Progress progress_so_far() const;
  std::size_t read_into(std::span<const iovec> buffers);

  template <class Ready>
  bool await_locked(os::Deadline deadline, Ready&& ready);

  const verbs::Port port_;
  const os::SharedSocket lifeline_;
  const std::unique_ptr<Packets> packets_ = std::make_unique<Packets>();
  const verbs::Registration registration_;
  const os::Fd events_;

  mutable std::mutex mutex_;
  std::optional<verbs::QueuePair> pair_;
  std::optional<std::string> broken_;
  std::vector<verbs::Arrival> arrivals_;
  std::deque<Unread> unread_;
  /// The request that last used each packet.
  std::array<std::uint64_t, send_packets> sent_by_{};
  std::uint64_t packets_sent_ = 0;
  int unsignalled_ = 0;
  std::uint64_t slices_ = 0;
  std::uint64_t credits_ = 0;
  std::uint64_t requests_ = 0;
  bool is_resting_ = false;
};

}  // namespace peerlane::lanes::rdma
