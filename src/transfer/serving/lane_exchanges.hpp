#pragma once

// Which exchange each lane's links use.

#include "transfer/serving/rdma_exchange.hpp"
#include "transfer/serving/relay_exchange.hpp"

namespace peerlane::transfer {

inline std::unique_ptr<Asker> make_asker(Lane lane, Link& link, const std::optional<RelayWish>& relay) {
  if (lane == Lane::cuda_ipc) return make_relay_asker(link, relay);
  if (lane == Lane::rdma) return make_rdma_asker(link);
  return std::make_unique<Asker>(link);
}

inline std::unique_ptr<Answerer> make_answerer(Lane lane, Link& link, const shares::Shelf& shelf) {
  if (lane == Lane::cuda_ipc) return make_relay_answerer(link, shelf);
  if (lane == Lane::rdma) return make_rdma_answerer(link, shelf);
  return std::make_unique<Answerer>(link, shelf);
}

}  // namespace peerlane::transfer
