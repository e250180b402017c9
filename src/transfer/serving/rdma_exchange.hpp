#pragma once

// A chunk on an `rdma` link. wire/rdma_messages.hpp has the order of the messages.

#include "transfer/serving/exchange.hpp"

namespace peerlane::transfer {

std::unique_ptr<Asker> make_rdma_asker(Link& link);
std::unique_ptr<Answerer> make_rdma_answerer(Link& link, const shares::Shelf& shelf);

}  // namespace peerlane::transfer
