#pragma once

// The two ends of a chunk on an `rdma` link. wire/rdma_messages.hpp has the order of the messages.

#include "transfer/chunk.hpp"
#include "transfer/link.hpp"
#include "transfer/served_view.hpp"

namespace peerlane::transfer {

/// A NIC cannot do its part, and nothing has moved. Another rail may.
class RailUnusable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class RdmaAsker {
 public:
  /// Sends the chunk's request.
  using Ask = std::function<void(wire::Carriage)>;

  /// False if the owner refused, which fails the work. Throws `PeerLost` if the link broke, or was broken
  /// because the work has stopped.
  bool exchange(Link& link, const Chunk& chunk, const Ask& ask);

 private:
  /// The last that was found not to go one-sided.
  std::weak_ptr<sync::Work> packed_work_;
};

/// `admit` checks the request, and gives the view and the passes for it. Throws `PeerLost` if the link broke,
/// or had to be broken for a revocation.
void answer_by_rdma(Link& link, const wire::ChunkRequest& request,
                    const std::function<const ServedView&(ServedView::Passes&)>& admit);

/// Adds what the link's queue pair has posted since the last call to its rail's count.
void count_work_requests(Link& link);

/// Without the SMs, each of a GPU's runs would be staged by a call of its own. A work request costs less, and
/// needs no stream, so even short runs go one-sided.
bool shuns_staging(const Leg& leg);

}  // namespace peerlane::transfer
