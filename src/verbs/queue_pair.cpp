#include "verbs/queue_pair.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <random>

#include "peerlane/error.hpp"
#include "verbs/library.hpp"

namespace peerlane::verbs {
namespace {

constexpr int retry_for_ever = 7;

template <class T>
Handle<T> checked(T* made, const Port& port) {
  if (made != nullptr) return Handle<T>(made);
  os::throw_errno(
      fmt::format("making a queue pair on {} (which needs lockable memory: see `ulimit -l`)", port.name));
}

/// ConnectX waits at least 268 ms for each, whatever it is told. So a short patience takes fewer. Soft-RoCE
/// takes the highest count, of eight tries, for no limit at all.
int tries_within(os::Duration patience) {
  return static_cast<int>(std::clamp<std::int64_t>(patience / std::chrono::milliseconds(268), 2, 7));
}

/// One try lasts 4.096 µs times two to this power.
std::uint8_t timeout_exponent(os::Duration one_try) {
  const auto units = static_cast<std::uint64_t>(one_try / std::chrono::nanoseconds(4096));
  return static_cast<std::uint8_t>(std::clamp<int>(static_cast<int>(std::bit_width(units)) - 1, 12, 20));
}

ibv_wr_opcode opcode_of(Request::Kind kind) {
  constexpr std::array opcodes{IBV_WR_SEND, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM};
  return opcodes.at(static_cast<std::size_t>(kind));
}

void check_posted(int error) {
  if (error != 0) throw PeerLost("the queue pair takes no request: " + os::describe_errno(error));
}

}  // namespace

QueuePair::QueuePair(const Port& port, const Gid& gid) : port_(port), gid_index_(gid.index) {
  ibv_context* context = port.device->context.get();
  events_ = checked(library().ibv_create_comp_channel(context), port);
  ::fcntl(events_->fd, F_SETFL, ::fcntl(events_->fd, F_GETFL) | O_NONBLOCK);
  completions_ =
      checked(library().ibv_create_cq(context, send_depth + receive_depth, nullptr, events_.get(), 0), port);
  ibv_qp_init_attr shape{};
  shape.send_cq = shape.recv_cq = completions_.get();
  shape.cap = {send_depth, receive_depth, 1, 1, 0};
  shape.qp_type = IBV_QPT_RC;
  pair_ = checked(library().ibv_create_qp(port.device->domain.get(), &shape), port);

  ibv_qp_attr init{};
  init.qp_state = IBV_QPS_INIT;
  init.port_num = port.number;
  init.pkey_index = port.fabric.pkey_index;
  init.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  check(library().ibv_modify_qp(pair_.get(), &init,
                                IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        "setting up a queue pair");
  // A random first packet, so that stragglers for an earlier queue pair of this number are dropped.
  address_ = {gid.address,
              port.lid,
              pair_->qp_num,
              std::random_device()() & 0xffffff,
              port.mtu,
              static_cast<std::uint8_t>(port.device->reads_at_once),
              port.needs_global_route};
}

void QueuePair::join(const Address& other, os::Duration patience) {
  ibv_qp_attr receiving{};
  receiving.qp_state = IBV_QPS_RTR;
  receiving.path_mtu = static_cast<ibv_mtu>(std::clamp<int>(other.mtu, IBV_MTU_256, address_.mtu));
  receiving.dest_qp_num = other.queue_pair;
  receiving.rq_psn = other.first_packet;
  receiving.max_dest_rd_atomic = address_.reads_at_once;
  receiving.min_rnr_timer = 8;  // 0.16 ms.
  ibv_ah_attr& path = receiving.ah_attr;
  path.port_num = port_.number;
  path.dlid = other.lid;
  path.sl = port_.fabric.service_level;
  // Within one InfiniBand subnet the LID is usually enough.
  if (address_.needs_global_route || other.needs_global_route || address_.gid.common_prefix(other.gid) < 64) {
    path.is_global = 1;
    std::ranges::copy(other.gid.bytes, path.grh.dgid.raw);
    path.grh.sgid_index = static_cast<std::uint8_t>(gid_index_);
    path.grh.hop_limit = 64;
    path.grh.traffic_class = port_.fabric.traffic_class;
  }
  check(library().ibv_modify_qp(pair_.get(), &receiving,
                                IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
        fmt::format("finding a way from {} to {}", to_string(address_.gid), to_string(other.gid)));

  ibv_qp_attr sending{};
  sending.qp_state = IBV_QPS_RTS;
  sending.sq_psn = address_.first_packet;
  sending.timeout = timeout_exponent(patience / tries_within(patience));
  sending.retry_cnt = static_cast<std::uint8_t>(tries_within(patience) - 1);
  // A peer that is slow to post receives is judged by the peer timeout.
  sending.rnr_retry = retry_for_ever;
  sending.max_rd_atomic = std::min(address_.reads_at_once, other.reads_at_once);
  check(library().ibv_modify_qp(pair_.get(), &sending,
                                IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC),
        "starting a queue pair");
}

void QueuePair::post(std::span<const Request> chain, bool signalled) {
  struct Entry {
    ibv_send_wr request;
    ibv_sge piece;
  };
  thread_local std::vector<Entry> entries;
  entries.assign(chain.size(), {});
  for (std::size_t i = 0; i < chain.size(); ++i) {
    auto& [request, piece] = entries[i];
    piece = {chain[i].near, chain[i].bytes, chain[i].near_key};
    request.wr_id = posted_ + i + 1;
    request.next = i + 1 < chain.size() ? &entries[i + 1].request : nullptr;
    request.sg_list = &piece;
    // To some NICs, a piece of length 0 is one of 2 GiB.
    request.num_sge = piece.length > 0 ? 1 : 0;
    request.opcode = opcode_of(chain[i].kind);
    request.imm_data = htonl(chain[i].word);
    request.wr.rdma = {chain[i].far, chain[i].far_key};
  }
  if (signalled) entries.back().request.send_flags = IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  check_posted(ibv_post_send(pair_.get(), &entries.front().request, &refused));
  posted_ += chain.size();
}

void QueuePair::post_receive(std::uint64_t id, std::uint64_t address, std::uint32_t bytes,
                             std::uint32_t key) {
  ibv_sge piece{address, bytes, key};
  ibv_recv_wr request{id, nullptr, &piece, 1};
  ibv_recv_wr* refused = nullptr;
  check_posted(ibv_post_recv(pair_.get(), &request, &refused));
}

void QueuePair::poll(std::vector<Arrival>& arrivals) {
  constexpr int batch = 16;
  std::array<ibv_wc, batch> found;
  for (int count = batch; count == batch;) {
    count = ibv_poll_cq(completions_.get(), batch, found.data());
    if (count < 0) throw PeerLost(fmt::format("{} has failed", port_.name));
    for (const ibv_wc& completion : std::span(found).first(count)) {
      if (completion.status != IBV_WC_SUCCESS)
        throw PeerLost(
            fmt::format("{} reports: {}", port_.name, library().ibv_wc_status_str(completion.status)));
      if ((completion.opcode & IBV_WC_RECV) == 0) {
        completed_ = completion.wr_id;
      } else if ((completion.wc_flags & IBV_WC_WITH_IMM) != 0) {
        arrivals.push_back({completion.wr_id, completion.byte_len, ntohl(completion.imm_data)});
      } else {
        arrivals.push_back({completion.wr_id, completion.byte_len});
      }
    }
  }
}

void QueuePair::arm() {
  ibv_cq* queue = nullptr;
  void* unused = nullptr;
  while (library().ibv_get_cq_event(events_.get(), &queue, &unused) == 0)
    library().ibv_ack_cq_events(queue, 1);
  check_posted(ibv_req_notify_cq(completions_.get(), 0));
}

int QueuePair::event_fd() const { return events_->fd; }

}  // namespace peerlane::verbs
