#pragma once

// A reliably connected queue pair: its states and its receive queue.

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "completions.hpp"
#include "device.hpp"
#include "requester.hpp"

namespace peerlane::sim::verbs {

class QueuePair : public ibv_qp {
 public:
  struct Receive {
    std::uint64_t id = 0;
    std::vector<ibv_sge> entries;
  };

  QueuePair(ibv_pd* domain, const ibv_qp_init_attr& wanted, std::uint32_t number);
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;

  [[nodiscard]] Device& device() const { return device_of(context); }

  /// Changes nothing if it refuses.
  void modify(const ibv_qp_attr& wanted, int mask);
  void enter_error_state();

  void post_receive(const ibv_recv_wr& request);
  /// These end the oldest receive.
  void complete_receive(ibv_wc report, bool solicited);
  void fail_receive(ibv_wc_status status);

  const ibv_qp_cap capacity;
  const bool signals_all;
  ibv_qp_state current = IBV_QPS_RESET;  ///< `state` is only what the user last asked for.
  ibv_qp_attr attributes{};
  Path path;
  std::optional<Requester> requester;  ///< Always there, and made anew by a reset.
  std::deque<Receive> receives;

 private:
  [[nodiscard]] ibv_qp_attr merged(const ibv_qp_attr& wanted, int mask) const;
  void reset();

  Occupancy receive_occupancy_;
};

}  // namespace peerlane::sim::verbs
