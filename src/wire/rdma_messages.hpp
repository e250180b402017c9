#pragma once

// A link of the rdma lane begins on its socket, with  QueuePairOffer ->  <- QueuePairAnswer.  All else goes
// through the queue pair, starting with one full packet each way. The socket only shows that the link lives.
//
// Small chunks are as on any channel. For the others:
//
//   packed get:  ChunkRequest ->   <- Admission   Room ->   <- slices
//   packed put:  ChunkRequest ->   <- Admission   <- Room   slices ->   <- Verdict
//   one-sided:   ChunkRequest ->   <- Admission   the asker reads or writes   Verdict ->   for a put: <-
//   Verdict
//
// Slices take turns in the slots of the receiver's `Room`, and it returns a credit for each slot that will be
// needed again. A side that must stop in mid-chunk destroys its queue pair.

#include "verbs/queue_pair.hpp"
#include "wire/data_messages.hpp"

namespace peerlane::wire {

struct QueuePairAddress : verbs::Address {
  auto fields() {
    return std::tie(gid, lid, queue_pair, first_packet, mtu, reads_at_once, needs_global_route);
  }
};

struct QueuePairOffer {
  static constexpr Type type = Type::queue_pair_offer;
  /// The receiver's port, and the GID to use on it.
  std::string port;
  os::IpAddress gid;
  /// The sender's.
  std::string from_port;
  QueuePairAddress address;
  auto fields() { return tie_marked(Shown{port}, gid, Shown{from_port}, address); }
};

struct QueuePairAnswer {
  static constexpr Type type = Type::queue_pair_answer;
  QueuePairAddress address{};
  std::optional<os::Failure> failure{};
  auto fields() { return std::tie(address, failure); }
};

/// Registered memory of the sender's.
struct Room {
  static constexpr Type type = Type::room;
  std::uint64_t address = 0;
  std::uint64_t size = 0;
  std::uint32_t key = 0;
  auto fields() { return std::tie(address, size, key); }
};

struct Admission {
  static constexpr Type type = Type::admission;
  /// A chunk that would need more is declined.
  static constexpr std::size_t max_keys = 1 << 14;
  /// The transfer fails.
  std::optional<os::Failure> failure{};
  /// The chunk cannot travel as was asked, and `remark` says why.
  bool is_declined = false;
  /// For the asker's route. Empty if there is nothing to say.
  std::string remark{};
  bool is_fallback = false;
  /// Of a one-sided chunk. They may be used until the asker's verdict.
  std::vector<Room> keys{};
  auto fields() { return tie_marked(failure, is_declined, Shown{remark}, is_fallback, keys); }
};

}  // namespace peerlane::wire
