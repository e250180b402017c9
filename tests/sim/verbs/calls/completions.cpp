// Completion queues, channels and events.

#include "verbs/nic.hpp"

using namespace peerlane::sim::verbs;

int peerlane::sim::verbs::poll_cq(ibv_cq* queue, int capacity, ibv_wc* reports) {
  return capacity < 0 ? -EINVAL : queue_of(queue).poll({reports, static_cast<std::size_t>(capacity)});
}

int peerlane::sim::verbs::req_notify_cq(ibv_cq* queue, int solicited_only) {
  queue_of(queue).arm(solicited_only != 0);
  return 0;
}

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return create([&] {
    auto* channel = new Channel(context);
    ++users_of(context);
    return channel;
  });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return call([&] {
    require(channel->refcnt == 0, EBUSY);
    --users_of(channel->context);
    delete &channel_of(channel);
  });
}

ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* user_data, ibv_comp_channel* channel,
                      int vector) {
  return create([&] {
    require(entries > 0 && entries <= max_completions && vector == 0);
    require(channel == nullptr || channel->context == context);
    auto* queue = new CompletionQueue;
    queue->context = context;
    queue->channel = channel;
    queue->cq_context = user_data;
    queue->cqe = entries;
    ++users_of(context);
    if (channel != nullptr) ++channel->refcnt;
    return queue;
  });
}

int ibv_destroy_cq(ibv_cq* queue) {
  if (const int error = call([&] { require(queue_of(queue).users == 0, EBUSY); })) return error;
  if (queue->channel != nullptr) channel_of(queue->channel).forget(queue);
  return call([&] {
    if (queue->channel != nullptr) --queue->channel->refcnt;
    --users_of(queue->context);
    delete &queue_of(queue);
  });
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** queue, void** user_data) {
  ibv_cq* announced = channel_of(channel).next_event();
  if (announced == nullptr) return -1;
  *queue = announced;
  *user_data = announced->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* queue, unsigned events) {
  if (queue->channel != nullptr) channel_of(queue->channel).acknowledge(queue, events);
}

// In the real library's words, for the statuses that can occur here.
const char* ibv_wc_status_str(ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS:
      return "success";
    case IBV_WC_LOC_LEN_ERR:
      return "local length error";
    case IBV_WC_LOC_PROT_ERR:
      return "local protection error";
    case IBV_WC_WR_FLUSH_ERR:
      return "Work Request Flushed Error";
    case IBV_WC_REM_INV_REQ_ERR:
      return "remote invalid request error";
    case IBV_WC_REM_ACCESS_ERR:
      return "remote access error";
    case IBV_WC_REM_OP_ERR:
      return "remote operation error";
    case IBV_WC_RETRY_EXC_ERR:
      return "transport retry counter exceeded";
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return "RNR retry counter exceeded";
    default:
      return "unknown";
  }
}

}  // extern "C"
