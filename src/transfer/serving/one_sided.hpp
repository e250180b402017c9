#pragma once

// Long runs over RDMA: the asker's NIC reads or writes the owner's memory itself.

#include "shares/region.hpp"
#include "transfer/serving/nic_pipeline.hpp"

namespace peerlane::transfer {

/// Registers what a range of a sequence touches, which lies in those regions. Throws `Error` with the cause.
std::vector<verbs::Key> keys_for(std::span<const shares::Region* const> regions,
                                 const layout::Sequence& sequence, layout::Range range, verbs::Device& nic,
                                 verbs::Access access);

struct KeyedSequence {
  const layout::Sequence& sequence;
  std::span<const verbs::Key> keys;
};

/// Posts a request for each stretch, in chains, and waits for the last. `kind` is a read or a write.
void move_one_sided(lanes::rdma::Connection& connection, verbs::Request::Kind kind, const KeyedSequence& near,
                    const KeyedSequence& far, layout::Range range, const AwaitProgress& await);

}  // namespace peerlane::transfer
