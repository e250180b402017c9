#include "queue_pair.hpp"

#include <algorithm>
#include <array>

#include "nic.hpp"

namespace peerlane::sim::verbs {
namespace {

struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  int required;
  int optional;
};

constexpr int for_init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int for_rtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int for_rts =
    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
constexpr int when_ready = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;

constexpr std::array<Transition, 5> transitions{{
    {IBV_QPS_RESET, IBV_QPS_INIT, for_init, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, for_init},
    {IBV_QPS_INIT, IBV_QPS_RTR, for_rtr, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS, for_rts, when_ready},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, when_ready},
}};

bool is_allowed(ibv_qp_state from, ibv_qp_state to, int mask) {
  mask &= ~IBV_QP_STATE;
  if (to == IBV_QPS_RESET || to == IBV_QPS_ERR) return mask == 0;
  return std::ranges::any_of(transitions, [&](const Transition& known) {
    return known.from == from && known.to == to && (mask & ~known.optional) == known.required;
  });
}

constexpr std::uint32_t mask_of_24_bits = 0xffffff;

}  // namespace

QueuePair::QueuePair(ibv_pd* domain, const ibv_qp_init_attr& wanted, std::uint32_t number)
    : ibv_qp{}, capacity(wanted.cap), signals_all(wanted.sq_sig_all != 0) {
  context = domain->context;
  qp_context = wanted.qp_context;
  pd = domain;
  send_cq = wanted.send_cq;
  recv_cq = wanted.recv_cq;
  qp_num = number;
  qp_type = IBV_QPT_RC;
  reset();
}

ibv_qp_attr QueuePair::merged(const ibv_qp_attr& wanted, int mask) const {
  ibv_qp_attr result = attributes;
  const auto take = [&](int flag, auto member, std::uint64_t least, std::uint64_t most) {
    if ((mask & flag) == 0) return;
    const auto value = static_cast<std::uint64_t>(wanted.*member);
    require(least <= value && value <= most);
    result.*member = wanted.*member;
  };
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index, 0, 0);
  take(IBV_QP_PORT, &ibv_qp_attr::port_num, only_port, only_port);
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags, 0, 2 * IBV_ACCESS_REMOTE_ATOMIC - 1);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu, IBV_MTU_256, device().port.active_mtu);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num, 0, mask_of_24_bits);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic, 0, max_reads_in_flight);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic, 0, max_reads_in_flight);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer, 0, 31);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout, 0, 31);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt, 0, 7);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry, 0, 7);
  // Linux cuts these down rather than refuse them.
  if ((mask & IBV_QP_RQ_PSN) != 0) result.rq_psn = wanted.rq_psn & mask_of_24_bits;
  if ((mask & IBV_QP_SQ_PSN) != 0) result.sq_psn = wanted.sq_psn & mask_of_24_bits;
  return result;
}

void QueuePair::modify(const ibv_qp_attr& wanted, int mask) {
  const ibv_qp_state next = (mask & IBV_QP_STATE) != 0 ? wanted.qp_state : current;
  require(is_allowed(current, next, mask));
  const ibv_qp_attr changed = merged(wanted, mask);
  if (next == IBV_QPS_RTR) path = device().path_for(wanted.ah_attr);
  if (next == IBV_QPS_RTS && current == IBV_QPS_RTR) requester->connect(changed);
  attributes = changed;
  state = current = next;
  if (next == IBV_QPS_ERR) enter_error_state();
  if (next == IBV_QPS_RESET) reset();
}

void QueuePair::reset() {
  nic().abandon(*this);
  attributes = {};
  path = {};
  requester.emplace(*this);
  receives.clear();
  receive_occupancy_ = std::make_shared<Occupancy::element_type>();
}

void QueuePair::enter_error_state() {
  current = IBV_QPS_ERR;
  nic().abandon(*this);
  requester->flush();
  while (!receives.empty()) fail_receive(IBV_WC_WR_FLUSH_ERR);
}

void QueuePair::post_receive(const ibv_recv_wr& request) {
  require(current != IBV_QPS_RESET && static_cast<std::uint32_t>(request.num_sge) <= capacity.max_recv_sge);
  require(*receive_occupancy_ < capacity.max_recv_wr, ENOMEM);
  ++*receive_occupancy_;
  ++device().counters.receive_requests;
  receives.push_back({request.wr_id, {request.sg_list, request.sg_list + request.num_sge}});
  if (current == IBV_QPS_ERR) fail_receive(IBV_WC_WR_FLUSH_ERR);
}

void QueuePair::complete_receive(ibv_wc report, bool solicited) {
  report.wr_id = receives.front().id;
  report.qp_num = qp_num;
  receives.pop_front();
  queue_of(recv_cq).add({report, receive_occupancy_, 1, solicited});
}

void QueuePair::fail_receive(ibv_wc_status status) {
  complete_receive(failure_report(*this, 0, status), false);
}

}  // namespace peerlane::sim::verbs
