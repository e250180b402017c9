// Queue pairs, and posting to them.

#include "verbs/nic.hpp"

using namespace peerlane::sim::verbs;

namespace {

QueuePair& pair_of(ibv_qp* queue_pair) { return *static_cast<QueuePair*>(queue_pair); }

/// The requests before one that is refused stay posted.
template <class Request, class Post>
int post_chain(Request* next, Request** refused, const Post& post) {
  const int error = call([&] {
    nic().wake();
    for (; next != nullptr; next = next->next) post(*next);
  });
  if (error != 0) *refused = next;
  return error;
}

}  // namespace

int peerlane::sim::verbs::post_send(ibv_qp* queue_pair, ibv_send_wr* first, ibv_send_wr** refused) {
  return post_chain(first, refused,
                    [&](const ibv_send_wr& request) { pair_of(queue_pair).requester->post(request); });
}

int peerlane::sim::verbs::post_recv(ibv_qp* queue_pair, ibv_recv_wr* first, ibv_recv_wr** refused) {
  return post_chain(first, refused,
                    [&](const ibv_recv_wr& request) { pair_of(queue_pair).post_receive(request); });
}

extern "C" {

// Hardware may give more than was asked for. This never does.
ibv_qp* ibv_create_qp(ibv_pd* domain, ibv_qp_init_attr* wanted) {
  return create([&] {
    const ibv_qp_cap& capacity = wanted->cap;
    require(wanted->qp_type == IBV_QPT_RC && wanted->srq == nullptr, EOPNOTSUPP);
    for (const ibv_cq* queue : {wanted->send_cq, wanted->recv_cq}) {
      require(queue != nullptr && queue->context == domain->context);
    }
    require(capacity.max_send_wr <= max_queue_depth && capacity.max_recv_wr <= max_queue_depth);
    require(capacity.max_send_sge <= max_scatter_entries && capacity.max_recv_sge <= max_scatter_entries);
    require(capacity.max_inline_data <= max_inline_bytes);
    QueuePair& queue_pair = nic().add_queue_pair(domain, *wanted);
    ++users_of(domain);
    ++queue_of(wanted->send_cq).users;
    ++queue_of(wanted->recv_cq).users;
    return &queue_pair;
  });
}

int ibv_modify_qp(ibv_qp* queue_pair, ibv_qp_attr* wanted, int mask) {
  return call([&] {
    pair_of(queue_pair).modify(*wanted, mask);
    nic().wake();
  });
}

// Its completions stay in their queues, as with some providers.
int ibv_destroy_qp(ibv_qp* queue_pair) {
  return call([&] {
    nic().abandon(pair_of(queue_pair));
    nic().regions.settle(*queue_pair);
    --users_of(queue_pair->pd);
    --queue_of(queue_pair->send_cq).users;
    --queue_of(queue_pair->recv_cq).users;
    const std::uint32_t number = queue_pair->qp_num;
    nic().queue_pairs.erase(number);
  });
}

}  // extern "C"
