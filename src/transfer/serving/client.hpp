#pragma once

#include <map>

#include "peers/data_sockets.hpp"
#include "transfer/serving/line.hpp"

namespace peerlane::transfer {

/// The asking end of served transfers. It keeps a few links on each rail to each peer, made on first use, and
/// runs a thread on each while there are chunks to move. A chunk whose link breaks goes again on another.
class Client {
 public:
  Client(const peers::Identity& self, const Options& resolved, peers::Roster& roster,
         peers::DataSockets& sockets, os::Reactor& reactor, os::ThreadPool& threads);

  /// Moves a range of the leg's positions. Holds `work`, which must keep `leg` alive, until that has ended.
  void start(const Leg& leg, layout::Range range, const sync::SharedWork& work);

  /// A link of the caller's own, on the first rail of a lane. Blocks.
  Link open_link(const peers::SharedPeer& peer, Lane lane);

 private:
  class Worker;

  using SharedLine = std::shared_ptr<Line>;

  /// What is kept for one peer.
  struct Depot {
    std::map<Line::Kind, SharedLine> lines;
    std::map<std::pair<const peers::Rail*, std::optional<RelayWish>>, std::vector<std::unique_ptr<Carrier>>>
        idle;
    /// When a worker last left, if the links have not been thinned out since.
    std::optional<os::Deadline> idle_since;
  };

  std::pair<Link, std::uint64_t> connect(const peers::SharedPeer& peer, peers::Rail& rail,
                                         const os::Task& idle);
  /// Starts the workers that the line lacks, and unlocks. Fails its jobs if it can have none.
  void staff(const SharedLine& line, std::unique_lock<std::mutex> lock);

  /// Needs the lock.
  void note_idle(const peers::SharedPeer& peer);
  /// Closes the links that hold memory, once the peer has been idle for a while.
  void thin_out(const std::weak_ptr<peers::Peer>& idle_peer);

  const peers::Identity& self_;
  peers::DataSockets& sockets_;
  os::Reactor& reactor_;
  os::ThreadPool& threads_;
  int links_a_peer_;
  bool is_strict_;
  std::mutex mutex_;
  std::map<const peers::Peer*, Depot> depots_;
};

}  // namespace peerlane::transfer
