#pragma once

#include "peers/dialler.hpp"

namespace peerlane::peers {

/// Keeps up the strands to peers on other machines: one on each TCP rail and two at least, and one over RDMA.
/// That is also how a rail is first found to work, and found to work again.
class StrandKeeper {
 public:
  StrandKeeper(const Identity& self, Roster& roster, Dialler& dialler, os::Reactor& reactor,
               os::ThreadPool& threads);

  /// For the listener.
  void arrived(const SharedPeer& peer, const wire::Hello& hello, const os::SharedSocket& socket);

 private:
  void tend(const SharedPeer& peer);
  void dial_tcp(const SharedPeer& peer, Rail& rail);
  void dial_rdma(const SharedPeer& peer, Rail& rail);
  /// Blocks. Only the dialler has a rail.
  SharedStrand join_queue_pairs(const SharedPeer& peer, const os::SharedSocket& socket,
                                const Rail* rail) const;

  const Identity& self_;
  Roster& roster_;
  Dialler& dialler_;
  os::Reactor& reactor_;
  os::ThreadPool& threads_;
};

}  // namespace peerlane::peers
