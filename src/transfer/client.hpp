#pragma once

#include <deque>
#include <map>

#include "peers/data_sockets.hpp"
#include "sync/work.hpp"
#include "transfer/itinerary.hpp"
#include "transfer/relay.hpp"

namespace peerlane::transfer {

/// The asking end of served transfers. It keeps a few links to each peer, made on first use, and runs a
/// thread on each while there are chunks to move. Transfers to one peer take turns chunk by chunk.
class Client {
 public:
  Client(peers::Roster& roster, peers::DataSockets& sockets, os::ThreadPool& threads, int links_a_peer,
         os::Duration patience);

  /// Moves a range of the leg's positions. Holds `work`, which must keep `leg` alive, until that has ended.
  void start(const Leg& leg, layout::Range range, const sync::SharedWork& work);

  /// A link of the caller's own. Blocks.
  Link open_link(const peers::SharedPeer& peer, Lane lane);

 private:
  struct Chunk {
    const Leg* leg;
    sync::SharedWork work;
    layout::Range range;
  };

  /// What is left of a leg.
  struct Job {
    Chunk rest;
    std::uint64_t chunk_bytes;
  };

  struct Connection {
    Link link;
    std::optional<Relay> relay{};
    std::uint64_t last_transfer = 0;
  };

  /// A lane and, if it has relays, the near and the far GPU that use them.
  using LineKey = std::pair<Lane, std::optional<std::pair<int, int>>>;

  /// One lane to one peer.
  struct Line {
    std::deque<Job> jobs;
    std::vector<std::unique_ptr<Connection>> idle;
    int workers = 0;
  };

  void work_on(Line& line);
  std::optional<Chunk> next_chunk(Line& line, std::unique_ptr<Connection>& connection);
  void move(const Chunk& chunk, std::unique_ptr<Connection>& connection);
  std::unique_ptr<Connection> connect(const Leg& leg);
  static void ask(const Chunk& chunk, Connection& connection);
  /// These return whether the connection is still in step.
  static bool exchange(const Chunk& chunk, Connection& connection);
  static bool exchange_through_relay(const Chunk& chunk, Connection& connection);

  peers::DataSockets& sockets_;
  os::ThreadPool& threads_;
  int links_a_peer_;
  os::Duration patience_;
  std::mutex mutex_;
  std::map<const peers::Peer*, std::map<LineKey, std::shared_ptr<Line>>> lines_;
};

}  // namespace peerlane::transfer
