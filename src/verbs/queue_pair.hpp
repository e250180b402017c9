#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "os/waiting.hpp"
#include "verbs/device.hpp"

namespace peerlane::verbs {

/// What the other end needs to reach a queue pair.
struct Address {
  os::IpAddress gid;
  std::uint16_t lid = 0;
  std::uint32_t queue_pair = 0;
  std::uint32_t first_packet = 0;
  std::uint8_t mtu = 0;
  std::uint8_t reads_at_once = 0;
  bool needs_global_route = false;
};

struct Request {
  enum class Kind : std::uint8_t { send, read, write, write_and_tell };

  Kind kind = Kind::send;
  std::uint64_t near = 0;
  std::uint32_t near_key = 0;
  std::uint32_t bytes = 0;
  std::uint64_t far = 0;
  std::uint32_t far_key = 0;
  /// What `write_and_tell` tells.
  std::uint32_t word = 0;
};

/// What used up a posted receive: a send, or a write that told a word.
struct Arrival {
  std::uint64_t receive = 0;
  std::uint32_t bytes = 0;
  std::optional<std::uint32_t> word{};
};

/// A reliable connection's queue pair, with a completion queue and a completion channel of its own. It is for
/// one thread at a time. Once it is destroyed, the NIC touches no memory on its behalf.
class QueuePair {
 public:
  static constexpr std::uint64_t send_depth = 256;
  static constexpr std::uint32_t receive_depth = 24;

  QueuePair(const Port& port, const Gid& gid);

  const Address& address() const { return address_; }
  /// A request fails once it has gone unanswered for about `patience`.
  void join(const Address& other, os::Duration patience);

  std::uint64_t room() const { return send_depth - (posted_ - completed_); }
  /// Posts them as one chain, for which there must be room. At most the last is signalled.
  void post(std::span<const Request> chain, bool signalled);
  void post_receive(std::uint64_t id, std::uint64_t address, std::uint32_t bytes, std::uint32_t key);

  /// Requests are counted from the first. Only a signalled one tells of those before it.
  std::uint64_t posted() const { return posted_; }
  std::uint64_t completed() const { return completed_; }

  /// Appends what has arrived. Throws `PeerLost` once a request has failed, after appending what came before.
  void poll(std::vector<Arrival>& arrivals);

  /// Has `event_fd` turn readable at the next completion. One that came earlier still needs a `poll`.
  void arm();
  int event_fd() const;

 private:
  Port port_;
  int gid_index_;
  Handle<ibv_comp_channel> events_;
  Handle<ibv_cq> completions_;
  Handle<ibv_qp> pair_;
  Address address_;
  std::uint64_t posted_ = 0;
  std::uint64_t completed_ = 0;
};

}  // namespace peerlane::verbs
