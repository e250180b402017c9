#pragma once

// A chunk on a `cuda_ipc` link, which passes through a `Relay` if the two ends can agree on one.

#include "transfer/serving/exchange.hpp"

namespace peerlane::transfer {

/// The GPU buffer that such a link is to have.
struct RelayWish {
  int near_gpu = 0;
  int far_gpu = 0;
  /// The owner's GPU, if it is another than the near one.
  std::optional<cuda::Uuid> lender{};

  friend auto operator<=>(const RelayWish&, const RelayWish&) = default;
};

// These block while they agree.
std::unique_ptr<Asker> make_relay_asker(Link& link, const std::optional<RelayWish>& wish);
std::unique_ptr<Answerer> make_relay_answerer(Link& link, const shares::Shelf& shelf);

}  // namespace peerlane::transfer
